"""The report's copy buttons, zoom and keyboard control, in a browser."""

import nightly_runs
import pytest
import sweep_runs
from browser import browser_fixture, started_browser_fixture  # noqa: F401
from selenium.webdriver import ActionChains, Keys
from sites import h100_site_fixture, real, site, spec_page, with_result  # noqa: F401

COMMAND = "kernelgate check 'a  <b>&amp;.yaml' \\\n  --case \"µ\" " + "--seed 1 " * 30 + "--end"
WITHOUT_CLIPBOARD = "delete Navigator.prototype.clipboard"  # as on plain http


def pasted(browser):
    field = browser.run("return document.body.appendChild(document.createElement('textarea'))")
    field.send_keys(Keys.CONTROL, "v")
    return field.get_property("value")


def failed_site(tmp_path, message="it differs"):
    finding = {"code": "mismatch", "message": message, "reproduce": COMMAND}
    document = with_result(nightly_runs.record(0, {}), status="incorrect", findings=[finding])
    return site(tmp_path, [document | {"status": "incorrect"}])


@pytest.mark.parametrize("setup", ["", WITHOUT_CLIPBOARD], ids=["clipboard", "no clipboard"])
def test_a_button_copies_exactly_its_command_and_says_so(browser, tmp_path, setup):
    browser.open(failed_site(tmp_path, "`<img>` is wrong. Try `kernelgate doctor <img>`."))
    browser.run(setup)
    assert not browser.all("img")
    commands = ["kernelgate doctor <img>", COMMAND]
    for button, command in zip(browser.all(".command button"), commands, strict=True):
        button.send_keys(Keys.ENTER)
        browser.wait(lambda button=button: button.text == "Copied")
        assert (pasted(browser), button.text) == (command, "Copy")


def test_a_command_that_cannot_be_copied_is_left_selected(browser, tmp_path):
    browser.open(failed_site(tmp_path))
    browser.run(f"{WITHOUT_CLIPBOARD}; document.execCommand = () => false")
    browser.all(".command button")[0].click()
    browser.wait(lambda: browser.texts(".command button") == ["Press Ctrl+C"])
    assert browser.run("return getSelection().toString()") == COMMAND


def test_tab_reaches_every_control_and_shows_the_focus(browser, h100_site):
    browser.open(spec_page(h100_site, "log_softmax"))
    for chart in browser.all(".chart"):
        browser.drawn(chart)
    assert [text.split()[1] for text in browser.texts(".command code")] == ["time", "bisect"]
    browser.run("""window.seen = []; addEventListener("focusin", ({target}) => {
        if (getComputedStyle(target).outlineStyle === "solid") seen.push(target)})""")
    controls = browser.all("a, button, .scroll, .chart, .traces")
    browser.press(Keys.TAB * len(controls))
    assert browser.run("return seen") == controls


def ranges(browser, chart):
    return browser.run("return ['xaxis', 'yaxis'].map(a => arguments[0].layout[a].range)", chart)


def spoken(browser, words):
    return browser.wait(lambda: words in browser.texts("#spoken")[0])


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_a_baseline_switched_on_while_zoomed_appears_and_reset_goes_back(browser, h100_site, by):
    browser.open(spec_page(h100_site, "dirichlet_multinomial"))
    chart = browser.drawn(*browser.all(".trend"))
    whole, _ = ranges(browser, chart)
    (area,) = browser.all(".trend .nsewdrag")
    drag = ActionChains(browser.driver, duration=0).click_and_hold(area)
    drag.move_by_offset(40, 20).move_by_offset(80, 30).release().perform()
    browser.wait(lambda: ranges(browser, chart)[0] != whole)
    zoomed, (_, top) = ranges(browser, chart)
    assert top < 100
    eager = browser.all(".trend .traces")[-1]
    assert (eager.text, eager.get_attribute("aria-pressed")) == ("eager", "false")
    if by == "mouse":
        ActionChains(browser.driver, duration=0).click(eager).perform()
    else:
        browser.run("arguments[0].focus()", eager)
        assert browser.press(Keys.SPACE) == eager
    browser.wait(lambda: ranges(browser, chart)[1][1] > 942)
    assert (ranges(browser, chart)[0], eager.get_attribute("aria-pressed")) == (zoomed, "true")
    browser.all(".trend + .controls button")[-1].click()
    browser.wait(lambda: ranges(browser, chart)[0] == whole)


def test_keys_read_a_series_and_zoom_it(browser, h100_site):
    browser.open(h100_site)
    chart = browser.drawn(*browser.all(".trend"))
    whole, _ = ranges(browser, chart)
    chart.send_keys(Keys.LEFT)
    spoken(browser, "Night 11")
    browser.press("+", "+", Keys.HOME)
    spoken(browser, "Night 1,")
    (start, end), _ = ranges(browser, chart)
    assert start < 0 < end
    assert end - start == pytest.approx((whole[1] - whole[0]) / 4)
    browser.press("-" * 3)
    browser.wait(lambda: ranges(browser, chart)[0] == pytest.approx(whole))


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_a_point_of_the_roofline_leads_to_its_benchmark(browser, h100_site, by):
    browser.open(spec_page(h100_site, "matmul"))
    chart = browser.drawn(*browser.all(".roofline"))
    if by == "mouse":
        browser.hover(browser.all(".roofline .scatterlayer .point")[3])
        ActionChains(browser.driver, duration=0).click().perform()
    else:
        chart.send_keys("+", Keys.DOWN * 3)
        spoken(browser, "executes 4.00")
        browser.press(Keys.ENTER)
    assert browser.wait(lambda: browser.texts(":target h3"))[0].startswith("bf16_m16")


def test_a_long_legend_scrolls_to_the_entry_that_has_the_focus(browser, tmp_path):
    document = real("h200_eval_record")
    document["results"] = [document["results"][0] | {"spec": f"{n}" * 20} for n in range(20)]
    browser.open(site(tmp_path, [document]))
    browser.drawn(*browser.all(".roofline")).send_keys(Keys.TAB)
    entry = browser.press(Keys.TAB * 19)
    (box,) = browser.all(".roofline .legend .bg")
    assert entry == browser.all(".roofline .traces")[-1]
    assert box.rect["y"] < entry.rect["y"] < box.rect["y"] + box.rect["height"]


@pytest.mark.parametrize("key", [{"n": [1000, 8000, 98_000]}, {"mode": ["a", "b", "c"]}])
def test_keys_read_a_sweep_and_its_failed_cases(browser, tmp_path, key):
    points = sweep_runs.grid(**key)
    document = sweep_runs.document(points, lambda at: "incorrect" if at == points[1] else "passed")
    browser.open(spec_page(site(tmp_path, [document]), "op"))
    browser.drawn(*browser.all(".sweep .time")).send_keys("+", Keys.HOME)
    assert spoken(browser, "3 µs")
    browser.press(Keys.DOWN * 2)
    assert spoken(browser, "incorrect")
