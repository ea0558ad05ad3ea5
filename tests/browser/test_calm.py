"""The page when there is nothing, too much, or no connection."""

import re

from playwright.sync_api import expect

from tests.browser.room import incident, row


def test_empty_views_say_so_and_stale_ones_say_why(bare_room, page):
    page.goto(bare_room.url)
    freshness = page.locator(".freshness")
    expect(freshness).to_contain_text(re.compile("Stale.*worker"))
    nothing = "No open incidents", "No regions", "No grid", "No models", "No worker has reported"
    for key, text in enumerate(nothing, 1):
        page.keyboard.press(str(key))
        expect(page.locator("main")).to_contain_text(text)

    page.keyboard.press("1")
    page.get_by_text("No open incidents").wait_for()
    bare_room.stop_console()
    expect(freshness).to_contain_text("No word from the console")
    assert page.title().startswith("STALE")

    bare_room.store([incident(1, "high")])
    bare_room.start_console()
    expect(row(page, "Trouble at M-1")).to_be_visible()
    expect(freshness).not_to_contain_text("No word from the console")


def test_a_flood_is_cut_to_the_most_urgent_and_moves_nothing_under_the_pointer(bare_room, page):
    bare_room.store([incident(number, "low") for number in range(3)] + [incident(9000, "high")])
    page.goto(bare_room.url)
    titles = page.locator("a.row strong")
    before = [f"Trouble at M-{number}" for number in (9000, 0, 1, 2)]
    expect(titles).to_have_text(before)
    titles.nth(1).hover()

    flood = [incident(number, "medium") for number in range(10, 3010)]
    bare_room.store([*flood, incident(9001, "critical"), incident(9002, "medium", "feeder")])
    expect(page.locator(".list footer")).to_contain_text("50 of 3,006 shown · order held")
    expect(page.locator(".tally")).to_contain_text("3,001")
    assert titles.all_text_contents()[:4] == before

    page.get_by_role("heading", name="Gridwarden").hover()
    expect(titles).to_have_count(50)
    expect(titles.first).to_have_text("Trouble at M-9001")
    expect(titles.nth(2)).to_have_text("Trouble at M-9002")
    expect(page.locator(".headline h2")).to_have_text("Trouble at M-9000")


def test_more_windows_than_the_browser_has_connections_all_stay_live(bare_room, page):
    windows = [page, *(page.context.new_page() for _ in range(6))]
    for window in windows:
        window.goto(bare_room.url)
    bare_room.store([incident(1, "high")])
    for window in windows:
        expect(row(window, "Trouble at M-1")).to_be_visible()
