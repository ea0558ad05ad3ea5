"""An operator's work, from events on Kafka to the screen and back."""

import re
from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from gridwarden.agents.learning import catalog
from gridwarden.models.bundle import load_pretrained
from gridwarden.training.dispatch import demo as riverside
from gridwarden.training.regions.traffic import Territory
from tests.browser.room import TOKENS, now, row

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"


def open_trip(page, feeder):
    row(page, re.compile(f"feeder {re.escape(feeder)}", re.IGNORECASE)).click()
    expect(page.locator(".headline h2")).to_contain_text(feeder)


def test_a_fault_becomes_an_incident_whose_corrected_cause_reaches_the_learner(room, page):
    room.sign_in(page)
    room.trip("Alder")
    open_trip(page, "Alder")
    expect(page.locator(".headline")).to_contain_text("12 of 12")
    expect(page.get_by_role("img", name="Ua from 0 to 230")).to_be_visible()

    def still_out(*times):
        dead = [{"meter_id": f"Alder/M-{at}", "ua": 0, "ub": 0, "uc": 0} for at in range(12)]
        room.publish("readings", [each | {"time": time} for time in times for each in dead])

    dots = page.get_by_role("img", name="Ua from 0 to 230").locator("circle")
    before = dots.count()
    still_out(now())
    expect(dots).to_have_count(before + 3)
    still_out(*(now() + timedelta(seconds=60 + second) for second in range(8)))
    expect(page.get_by_text("Latest, at")).to_contain_text("Ua 0, Ub 0, Uc 0")
    expect(page.get_by_role("heading", name="Predicted cause")).to_be_visible()

    page.get_by_role("button", name="Acknowledge", exact=True).click()
    expect(page.locator(".record")).to_contain_text("operator acknowledged")
    expect(page.locator("a.row[aria-current=true]")).to_contain_text("acknowledged")

    cause = page.get_by_label("Cause", exact=True)
    assert cause.input_value() != "lightning"
    cause.select_option("lightning")
    page.get_by_role("button", name="Correct the cause").click()
    expect(page.locator(".record")).to_contain_text("operator corrected the cause to lightning")

    page.get_by_role("link", name="Models").click()
    row(page, "cause").click()
    expect(page.locator("tr", has_text="F-Alder")).to_contain_text(
        re.compile("operator.*lightning")
    )
    models = {card["name"]: card for card in page.request.get(f"{room.url}/api/models").json()}
    learned = models["cause"]["labels"]["by_class"]
    assert {name: count for name, count in learned.items() if count} == {"lightning": 1}


def test_the_keyboard_is_enough_and_typing_survives_updates(room, page):
    room.sign_in(page)
    room.trip("Birch")
    open_trip(page, "Birch")
    page.keyboard.press("a")
    expect(page.locator(".record")).to_contain_text("acknowledged")

    page.keyboard.press("c")
    page.keyboard.type("crew 5 has a ")
    room.trip("Cedar")
    expect(row(page, re.compile("feeder Cedar", re.IGNORECASE))).to_be_visible()
    page.keyboard.type("ladder\n")
    expect(page.locator(".record")).to_contain_text("crew 5 has a ladder")
    expect(page.get_by_label("Comment")).to_have_value("")

    for key in "Escape", "s", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator(".headline")).to_contain_text("Shelved until")
    page.keyboard.press("s")
    expect(page.locator(".record")).to_contain_text("unshelved")

    page.keyboard.press("4")
    for key in "j", "ArrowDown", "k":
        expect(page.locator(".models a.row").nth(2)).to_be_visible()
        page.keyboard.press(key)
    expect(page.locator("a.row").nth(1)).to_be_focused()
    expect(page.locator("a.row").nth(1)).to_have_attribute("aria-current", "true")


def test_markup_in_events_and_comments_stays_text(room, page):
    room.sign_in(page)
    room.trip(MARKUP)
    room.publish("topology", {"type": "regions", "edges": [[MARKUP, "nowhere"]]})
    open_trip(page, MARKUP)
    page.get_by_label("Comment").fill(MARKUP)
    page.keyboard.press("Enter")
    for view, shown in ("Incidents", ".record"), ("Regions", ".map svg"), ("Pipeline", "main"):
        if view != "Incidents":
            page.get_by_role("link", name=view).click()
        expect(page.locator(shown)).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0

    page.get_by_role("button", name="Send again").click()
    expect(page.locator("tr", has_text="nowhere")).to_have_count(2)


def test_a_sheet_is_entered_judged_and_drawn(room, page):
    room.publish("topology", next(riverside.events(now(), 0)))
    room.sign_in(page, view="switching")
    page.get_by_role("button", name="New sheet").click()
    page.get_by_label("Device").fill("Glebe-Heath")
    page.get_by_role("button", name="Add a step").click()
    page.keyboard.type("Dairy-Heath")
    page.get_by_label("Operation").last.select_option("close")
    page.get_by_label("Paralleling is approved").check()
    page.get_by_label("Name").fill("S-1")
    page.get_by_role("button", name="Assess").click()
    expect(page.locator(".verdicts")).to_contain_text("S-1 is dangerous")
    expect(page.locator(".proposal")).to_contain_text("In the order 2, 1 the sheet is safe")
    expect(page.locator(".signs", has_text="Glebe-Heath").locator(".dangerous")).to_have_text("1")

    page.get_by_role("button", name="Move up").last.click()
    page.get_by_role("button", name="Assess").click()
    expect(page.locator(".verdicts")).to_contain_text("S-1 is safe")


def test_a_forecast_shades_its_region_on_a_map_that_zooms(room, page):
    territory = Territory(regions=4, seed=0)
    room.publish("topology", territory.map())
    room.publish("weather", territory.step(now(), 0)["weather"])
    room.sign_in(page, view="regions")
    page.locator(".region[class*=shade]", has_text="R-3").click()
    regions = {each["name"]: each for each in page.request.get(f"{room.url}/api/regions").json()}
    expect(page.locator(".detail")).to_contain_text(regions["R-3"]["risk"]["summary"][1:])

    shape = page.locator(".region", has_text="R-3")
    width = shape.bounding_box()["width"]
    page.locator(".map svg").press("+")
    expect(page.locator(".map svg")).to_have_css("--zoom", "1.5")
    assert shape.bounding_box()["width"] == pytest.approx(1.5 * width, rel=0.05)


def test_a_model_is_rolled_back_only_after_a_second_press(room, page):
    room.sign_in(page, view="models/outage")
    expect(page.locator(".detail")).to_contain_text("serving")
    shipped = load_pretrained("outage")
    other = replace(shipped, version="winter")
    room.publish("decisions", catalog.push("outage", "a test", other))
    page.get_by_role("button", name="Roll back to").click()
    page.get_by_label("Reason").fill("worse in snow")
    expect(page.locator(".detail")).not_to_contain_text("Rollback:")
    page.keyboard.press("Enter")
    record = page.locator("tr", has_text="Rollback:")
    expect(record).to_contain_text(re.compile("operator.*worse in snow"))


def test_roles_and_signing_out(room, page):
    page.goto(room.url)
    page.get_by_label("Access token").fill(TOKENS["viewer"] + "x")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no user has this token", ignore_case=True)

    room.sign_in(page, "viewer")
    room.trip("Damson")
    open_trip(page, "Damson")
    assert page.locator(".detail button, .detail input").count() == 0

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Access token")).to_be_visible()
    assert "Damson" not in page.content()

    page.get_by_label("Access token").fill(TOKENS["publisher"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("A publisher cannot read")
