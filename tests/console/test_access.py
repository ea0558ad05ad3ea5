import json
import re
import ssl
import subprocess
import sys
from datetime import timedelta

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from gridwarden.cli.stack import local_console
from gridwarden.console.app import create_app
from gridwarden.console.users import Users
from gridwarden.events.console import User
from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings, load_settings
from gridwarden.streams.topics import STREAMS
from tests.console.site import NAMES, NOW, READING, USERS, bearer

PUBLIC = {"GET /", "GET /static", "GET /healthz", "GET /readyz"}
PUBLIC |= {"POST /api/session", "DELETE /api/session"}
OF_ALL_USERS = {"GET /api/session", "GET /openapi.json", "GET /asyncapi.json"}
OF_PUBLISHERS = {f"POST /api/{name}" for name in (*STREAMS, "assess")}


def allowed(route):
    """Written apart from the code: a new route is for operators, or if it reads, viewers too."""
    if route in PUBLIC | OF_ALL_USERS:
        return {*NAMES, None} if route in PUBLIC else set(NAMES)
    if route in OF_PUBLISHERS:
        return {"publisher", "operator"}
    return {"viewer", "operator"} if route.startswith("GET") else {"operator"}


@pytest.fixture(scope="module")
def routes(servers):
    found = {
        f"{method} {route.path}"
        for route in iter_route_contexts(create_app(Settings(**servers)).routes)
        for method in route.methods or ["GET"]
    }
    assert found > PUBLIC | OF_ALL_USERS | OF_PUBLISHERS | {"GET /metrics", "GET /api/events"}
    return sorted(found)


def status(site, route, headers):
    method, path = re.sub(r"\{.*?\}", "x", route).split()
    # No JSON, so that nothing is done, and so that a body read before the check would show.
    body = "{" if method == "POST" else None
    with site.http.stream(method, path, headers=headers, content=body) as answer:
        return answer.status_code


@pytest.mark.parametrize("role", [None, *NAMES])
def test_every_route_admits_its_roles_and_no_others(guarded, routes, role):
    for route in routes:
        got = status(guarded, route, bearer(role) if role else {})
        if role in allowed(route):
            assert got not in (401, 403, 500), route
        else:
            assert got == (403 if role else 401), route


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "Bearer " + "0" * 32},
        {"Authorization": "Bearer"},
        {"Cookie": f"gridwarden_session={b'ana'.hex()}.9999999999.{'0' * 64}"},
        {"Cookie": b"gridwarden_session=\xe9.1e999.x"},
    ],
)
def test_no_route_takes_wrong_credentials(guarded, routes, headers):
    assert {status(guarded, route, headers) for route in routes if route not in PUBLIC} == {401}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_no_route_serves_another_sites_page(site, guarded, routes, headers):
    assert {status(site, route, headers) for route in routes} == {403}
    assert {status(guarded, route, headers | bearer("operator")) for route in routes} == {403}


def test_a_link_from_another_site_opens_the_page_but_its_form_does_nothing(site):
    navigation = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert status(site, "GET /", navigation) == 200
    assert status(site, "POST /api/readings", navigation) == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"X-Forwarded-For": "203.0.113.9"},
    ],
)
def test_without_users_other_names_and_proxies_are_refused(site, guarded, routes, headers):
    assert {status(site, route, headers) for route in routes} == {403}
    assert status(guarded, "GET /api/session", headers | bearer("viewer")) == 200


@pytest.mark.parametrize("host", ["localhost:8080", "127.0.0.1", "[::1]:80"])
def test_without_users_loopback_simply_works(site, host):
    answer = site.http.get("/api/session", headers={"Host": host, "Origin": f"http://{host}"})
    assert answer.json() == {"name": "local", "role": "operator", "open": True, "expires": None}


@pytest.mark.parametrize("path", ["/", "/static/index.html", "/api/alerts", "/nowhere"])
def test_no_answer_may_be_framed_or_run_inline_script(guarded, path):
    headers = guarded.http.get(path).headers
    policy = headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert headers["x-content-type-options"] == "nosniff"
    assert "access-control-allow-origin" not in headers


def test_a_browser_signs_in_and_out(guarded):
    token = USERS["vera"]["token"]
    with httpx.Client(base_url=guarded.url, headers={"Origin": guarded.url}, timeout=60) as browser:
        assert browser.post("/api/session", json={"token": token[:-1]}).status_code == 401
        cookie = browser.post("/api/session", json={"token": token}).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=strict" in cookie
        assert token not in cookie
        assert browser.get("/api/session").json()["name"] == "vera"
        assert browser.post("/api/readings", json=[READING]).status_code == 403
        browser.delete("/api/session")
        assert browser.get("/api/session").status_code == 401


def test_a_cookie_ends_with_its_time_or_its_token_and_names_only_its_user():
    users = Users({name: User(**user) for name, user in USERS.items()})
    cookie = users.cookie("vera", NOW + timedelta(days=1))
    assert users.by_cookie(cookie).role == "viewer"
    assert users.by_cookie(cookie.replace(b"vera".hex(), b"ana".hex())) is None
    assert users.by_cookie(users.cookie("vera", NOW - timedelta(seconds=1))) is None
    assert Users({"vera": User(role="viewer", token="x" * 20)}).by_cookie(cookie) is None


def test_secrets_reach_neither_logs_nor_answers_nor_metrics(guarded):
    token, http = USERS["ana"]["token"], guarded.http
    answers = [
        http.get("/api/alerts", params={"token": token}),
        http.get(f"/api/incidents/{token}"),
        http.post("/api/session", json={"token": [token]}),
        http.post("/api/session", content=f'{{"token": "{token}'),
        http.get("/api/alerts", headers={"Authorization": f"Basic {token}"}),
        http.get("/metrics", headers=bearer("operator")),
    ]
    log = guarded.log.read_text()
    assert token not in log + "".join(answer.text for answer in answers)
    messages = [json.loads(line)["message"] for line in log.splitlines()]
    assert "Refused GET /api/incidents/{incident_id} with 401." in messages


@pytest.mark.parametrize(
    ("users", "cause"),
    [
        ({"ana": {"role": "operator", "token": "hunter2"}}, "20 or more"),
        ({"ana": {"role": "admin", "token": "hunter2" * 3}}, "role"),
        (dict.fromkeys("ab", {"role": "viewer", "token": "hunter2" * 3}), "share a token"),  # noqa: RUF024
    ],
)
def test_unsafe_users_are_refused_without_showing_the_token(users, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load_settings(console={"users": users})
    assert "hunter2" not in str(refusal.value)


def test_it_will_not_listen_beyond_loopback_without_users(servers):
    options = [f"--{name}={value}" for name, value in servers.items()]
    command = [sys.executable, "-m", "gridwarden.cli", "console", "--host=0.0.0.0", "--port=0"]
    ended = subprocess.run([*command, *options], capture_output=True, text=True, timeout=100)
    assert ended.returncode == 2
    assert "has no users" in ended.stderr


def test_with_a_certificate_it_serves_https_and_a_secure_cookie(servers, tmp_path):
    files = {name: str(tmp_path / f"{name}.pem") for name in ("certificate", "key")}
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    outputs = ["-out", files["certificate"], "-keyout", files["key"]]
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1", *outputs], check=True)
    with local_console(servers | {"console": files | {"users": USERS}}) as url:
        answer = httpx.post(
            f"{url.replace('http', 'https')}/api/session",
            json={"token": USERS["ana"]["token"]},
            verify=ssl.create_default_context(cafile=files["certificate"]),
            timeout=60,
        )
    assert "Secure" in answer.headers["set-cookie"]
