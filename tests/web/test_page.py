"""Each job of the search page, in headless Chromium."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from browser import DESKTOP, PHONE, chromium
from media_files import numbered_picture, write_tone, write_video
from ndcmh import HashModel, Like, Payload
from ndcmh.runtime.serving import Listener
from pages import TOKEN, page_server
from services import fog_server, free_address

expect = pytest.importorskip("playwright.sync_api", reason="needs the `dev` extra").expect
expect.set_options(timeout=30_000)

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;"
GIVE_FILE = """([kind, bytes]) => {
    const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(bytes)], "mine.jpg", {type: "image/jpeg"}));
    document.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: files})
        : new ClipboardEvent(kind, {clipboardData: files}));
}"""


@pytest.fixture(scope="module")
def desktop():
    """One profile for most tests, whose cache makes them quick."""
    with chromium() as browser:
        yield browser.new_context(timezone_id="UTC", reduced_motion="reduce", **DESKTOP)


@pytest.fixture
def visit(desktop):
    """Opens a site's page. A script's error, or a breach of the page's policy, fails the test."""
    faults = []
    with ExitStack() as stack:

        def open_page(site, search="", device=None):
            page = stack.enter_context(
                desktop.browser.new_page(**device) if device else desktop.new_page()
            )
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda note: "Policy" in note.text and faults.append(note.text))
            page.goto(f"{site.link}&{search}")
            return page

        yield open_page
    assert not faults


def search(page, sentence):
    page.get_by_role("searchbox").fill(sentence)
    page.keyboard.press("Enter")


def expect_hits(page, hits):
    """Wait until the grid starts with these hits, in their order."""
    links = page.locator(".card .similar")
    expect(links.nth(len(hits) - 1)).to_be_attached()
    for position in (0, len(hits) - 1):
        wanted = re.compile(f"like={hits.ids[position]}&")
        expect(links.nth(position)).to_have_attribute("href", wanted)
    shown = links.evaluate_all("all => all.map(a => new URL(a.href).searchParams.get('like'))")
    assert shown[: len(hits)] == list(map(str, hits.ids))


def expect_picture(locator):
    expect(locator).to_have_js_property("complete", True)
    expect(locator).not_to_have_js_property("naturalWidth", 0)


def test_the_first_view_shows_the_collection_and_examples_that_work(visit, gallery):
    page = visit(gallery.site)
    expect(page.locator("#summary")).to_have_text("240 pictures")
    expect_picture(page.locator(".tile img").first)

    example = page.locator("#examples a").first
    sentence = example.text_content()
    example.click()

    expect_hits(page, gallery.edge.search(sentence)[0])


def test_a_sentence_gives_the_fogs_hits_with_captions_tags_scores_and_cost(visit, gallery):
    page = visit(gallery.site)
    answers = gallery.edge.search(
        "red circles", 48, target="image", with_keys=False, with_cloud_bytes=True
    )
    best = gallery.edge.search("red circles")[0][0]
    row = list(gallery.items.keys).index(best.key)

    search(page, "red circles")

    expect_hits(page, answers[0])
    card = page.locator(".card").first
    expect_picture(card.locator("img"))
    expect(card.locator(".label")).to_have_text(gallery.items.views["text"][row].split("\n")[0])
    expect(card.locator(".tag")).to_have_text(list(gallery.items.tags[row]))
    shown_score = float(card.locator(".score").text_content())
    assert shown_score == pytest.approx(
        best.distance if best.score is None else best.score, abs=1e-3
    )
    sent, received = answers.cloud_bytes
    cost = rf"\d+ ms{sent} B from fog to cloud for a 11 B sentence{received} B back"
    expect(page.locator("#cost")).to_have_text(re.compile(cost))


def test_words_that_the_model_does_not_know_are_named(visit, gallery):
    page = visit(gallery.site, "q=red+zeppelin")
    expect(page.locator("#hint")).to_contain_text("zeppelin")

    search(page, "zeppelin")

    expect(page.locator("#message")).to_contain_text("This search did not work")
    expect(page.locator(".card")).to_have_count(0)


@pytest.mark.parametrize("way", ["choose", "drop", "paste"])
def test_a_picture_finds_pictures_and_outlasts_a_reload(visit, gallery, way):
    page, file = visit(gallery.site), gallery.items.views["image"][100]
    hits = gallery.edge.search(file, target="image")[0]

    if way == "choose":
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Search with a picture").click()
        chooser.value.set_files(file)
    else:
        page.evaluate(GIVE_FILE, [way, list(file.read_bytes())])

    expect_hits(page, hits)
    expect(page.locator("#cost")).to_contain_text(f"for a {file.stat().st_size / 1000:.1f} kB file")
    page.reload()
    expect_hits(page, hits)
    expect_picture(page.locator("#example-picture"))


def test_a_file_that_is_no_picture_is_refused_and_the_hits_stay(visit, gallery):
    page = visit(gallery.site, "q=red")

    page.evaluate(GIVE_FILE, ["drop", list(b"some words")])

    expect(page.get_by_role("alert")).to_contain_text("Cannot search with mine.jpg")
    expect_hits(page, gallery.edge.search("red")[0])


def test_scrolling_brings_every_hit_once_in_order(visit, gallery):
    page = visit(gallery.site, "q=blue")
    expect(page.locator(".card")).to_have_count(48)

    for n_shown in range(48, 240, 48):
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(page.locator(".card").nth(n_shown)).to_be_attached()

    expect_hits(page, gallery.edge.search("blue", 240)[0])


def test_more_like_this_searches_by_the_stored_item(visit, gallery):
    page = visit(gallery.site, "q=green")
    key = gallery.edge.search("green")[0].keys[2]

    page.get_by_role("link", name="More like this").nth(2).click()

    expect_hits(page, gallery.edge.search(Like([key], "image"))[0])
    expect(page.locator("#example")).to_contain_text(Path(key).name)


def test_a_tag_narrows_the_search_until_it_is_removed(visit, gallery):
    page, tag = visit(gallery.site, "q=red"), gallery.items.tags[-1][0]

    page.get_by_role("button", name="Filters").click()
    page.locator("#tag").fill(tag)
    page.keyboard.press("Enter")

    expect_hits(page, gallery.edge.search("red", 48, where=tag)[0])
    expect(page.locator(".card")).to_have_count(20)
    page.get_by_role("link", name=f"Remove the filter {tag}").click()
    expect_hits(page, gallery.edge.search("red", 48)[0])


def test_dates_include_both_days_and_no_hits_offers_to_clear_them(visit, gallery):
    page = visit(gallery.site, "q=red")
    page.get_by_role("button", name="Filters").click()

    page.locator("#from").fill("2024-01-03")
    page.locator("#to").fill("2024-01-07")
    expect(page.locator(".card")).to_have_count(5)

    page.locator("#to").fill("2023-01-01")
    expect(page.locator("#message")).to_contain_text("No hits")
    page.get_by_role("button", name="Clear the filters").click()
    expect(page.locator(".card")).to_have_count(48)


def test_captions_can_be_searched_too_and_show_their_pictures(visit, gallery):
    page = visit(gallery.site, "q=red")
    page.get_by_role("button", name="Filters").click()

    page.get_by_label("Search in").select_option("text")

    expect_hits(page, gallery.edge.search("red", target="text")[0])
    expect_picture(page.locator(".tile img").first)


def test_back_forward_and_reload_show_the_search_in_the_url(visit, gallery):
    page = visit(gallery.site, "q=red")
    red, blue = gallery.edge.search(["red", "blue"])
    expect_hits(page, red)
    page.evaluate("scrollTo(0, 400)")
    page.get_by_role("searchbox").evaluate(
        "box => { box.value = 'blue'; box.form.requestSubmit() }"
    )
    expect_hits(page, blue)

    page.go_back()
    expect_hits(page, red)
    expect(page.get_by_role("searchbox")).to_have_value("red")
    assert page.evaluate("scrollY") == 400
    page.go_forward()
    page.reload()
    expect_hits(page, blue)
    assert page.url == f"{gallery.site.url}?q=blue"


def test_the_larger_view_steps_through_the_hits_and_back_closes_it(visit, gallery):
    page = visit(gallery.site, "q=red")
    names = [Path(key).name for key in gallery.edge.search("red")[0].keys]

    page.locator(".tile").first.click()
    expect_picture(page.locator("#viewer img[src*=large]"))
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("dialog", name=names[1])).to_contain_text("2024")

    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert page.url == f"{gallery.site.url}?q=red"


def test_the_keyboard_alone_searches_opens_and_returns(visit, gallery):
    page, hits = visit(gallery.site), gallery.edge.search("red")[0]
    tiles, press = page.locator(".tile"), page.keyboard.press
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("red\n")
    expect_hits(page, hits)

    for key in ("ArrowDown", "ArrowRight", "ArrowDown"):
        press(key)
    expect(tiles.nth(6)).to_be_focused()  # a row has five
    press("Enter")
    press("ArrowRight")
    expect(page.get_by_role("dialog", name=Path(hits.keys[7]).name)).to_be_visible()
    press("Escape")
    expect(tiles.nth(7)).to_be_focused()
    page.wait_for_function("() => history.state === null")
    press("Tab")
    press("Enter")
    expect_hits(page, gallery.edge.search(Like([hits.keys[7]], "image"))[0])
    press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_everything_fits_a_phone(visit, gallery):
    page = visit(gallery.site, "q=red", PHONE)
    page.get_by_role("button", name="Filters").tap()
    first, second = (page.locator(".tile").nth(n).bounding_box() for n in range(2))

    assert first["y"] == second["y"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    page.locator(".tile").first.tap()
    for control in ("#viewer-close", "#viewer-media", "#viewer-similar"):
        expect(page.locator(control)).to_be_in_viewport(ratio=1)


def test_a_dark_system_gets_a_dark_page(visit, gallery):
    page = visit(gallery.site, device={"color_scheme": "dark"})

    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")

    assert max(map(int, re.findall(r"\d+", colour))) < 50


def add_video(album, name, codec):
    file = write_video(album.folder / name, [numbered_picture(n) for n in range(100)], codec)
    assert not album.edge.index([name], [file], payloads=[Payload(uri=file.as_uri())]).errors
    return album.site.cards(q="red")


def test_a_video_is_one_hit_that_plays_from_its_moment(visit, album):
    times = [card["time_s"] for card in add_video(album, "clip.webm", "libvpx")]
    page = visit(album.site, "q=red")
    expect(page.locator(".badge")).to_have_text(f"▶ 0:0{int(times[0])} +{len(times) - 1}")
    started_at = "() => document.querySelector('video').played.length"

    page.locator(".tile").click()
    for time_s in (times[0], max(times[1:])):
        page.get_by_role("button", name=f"0:0{int(time_s)}").last.click()
        page.wait_for_function(started_at)
        played = page.locator("video").evaluate("video => video.played.start(0)")
        assert played == pytest.approx(time_s, abs=0.01)


def test_a_video_that_the_browser_cannot_play_shows_its_frame(visit, album):
    add_video(album, "clip.avi", "mpeg4")
    page = visit(album.site, "q=red")

    page.locator(".tile").click()

    expect(page.get_by_role("dialog")).to_contain_text("cannot play")
    expect_picture(page.locator("#viewer img[src*=large]"))


def test_a_tiff_is_shown_a_sound_plays_and_a_missing_file_says_so(visit, album):
    Image.open(album.picture).save(album.folder / "scan.tiff")
    write_tone(str(album.folder / "tone.wav"), 440, "pcm_s16le")
    for name in ("scan.tiff", "tone.wav", "gone.jpg"):
        album.add(name, Payload(uri=(album.folder / name).as_uri()))
    page = visit(album.site)

    expect(page.get_by_role("button", name="gone.jpg")).to_contain_text("No such file")
    page.get_by_role("button", name="scan.tiff").click()
    expect_picture(page.locator("#viewer img[src*=large]"))
    page.go_back()
    page.get_by_role("button", name="tone.wav").click()
    expect(page.locator("audio")).to_have_js_property("duration", 1)


def test_captions_tags_and_names_stay_text(visit, album):
    file = album.folder / f"{HOSTILE}.jpg"
    shutil.copy(album.picture, file)
    album.add(file.name, Payload(uri=file.as_uri()), tags=[HOSTILE])
    album.add(file.name, Payload(f"red {HOSTILE}".encode()), "red", [HOSTILE])
    album.site.activity.notes = [HOSTILE]
    page = visit(album.site)

    expect(page.locator(".label")).to_have_text(f"red {HOSTILE}")
    page.locator(".card .tag").click()
    expect(page.locator("#chips")).to_have_text(HOSTILE)
    page.locator(".tile").click()

    expect(page.locator("#viewer-name")).to_have_text(file.name)
    expect(page.locator("#notes li")).to_have_text(HOSTILE)
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_indexing_shows_its_progress_and_a_waiting_search_is_answered(visit, album):
    advance = album.site.activity.begin("Indexing", 4500)
    page = visit(album.site, "q=red")
    expect(page.locator("#message")).to_contain_text("Getting ready")

    album.add("first", Payload(album.picture.read_bytes()))
    advance(1200)

    expect(page.locator("#activity")).to_contain_text("1,200 of 4,500")
    expect(page.locator(".card")).to_have_count(1)
    album.site.activity.end()
    expect(page.get_by_role("progressbar")).to_be_hidden()


def test_weak_matches_are_told_from_good_ones(visit, gallery, monkeypatch):
    scores = gallery.edge.search("red", 48)[0].scores
    monkeypatch.setattr(HashModel, "weak_score", lambda *_: float(scores[9]))
    page = visit(gallery.site, "q=red")
    expect(page.locator(".divider ~ .card")).to_have_count(int((scores < scores[9]).sum()))
    expect(page.locator("#hint")).to_be_hidden()

    monkeypatch.setattr(HashModel, "weak_score", lambda *_: float(scores[0]) + 1)
    page.reload()

    expect(page.locator("#hint")).to_contain_text("No strong match")


def test_a_fog_that_is_down_is_named_and_the_search_goes_on_when_it_returns(visit, gallery):
    address = free_address()
    with page_server(address) as site:
        page = visit(site, "q=red")
        expect(page.get_by_role("alert")).to_contain_text(address)

        with fog_server(gallery.cloud, Listener(address)):
            expect_hits(page, gallery.edge.search("red")[0])
            expect(page.get_by_role("alert")).to_be_hidden()

    expect(page.get_by_role("alert")).to_contain_text("has stopped")


def test_a_browser_without_the_token_is_asked_for_it(visit, gallery):
    page = visit(gallery.site)
    page.context.clear_cookies()
    page.reload()

    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")

    expect(page.locator("#summary")).to_have_text("240 pictures")
