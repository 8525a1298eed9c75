"""The HTML report, opened in a browser."""

import re

import nightly_runs
import sweep_runs
from browser import PHONE_WIDTH, browser_fixture, started_browser_fixture  # noqa: F401
from sites import (
    on_gpu,
    real,
    red_site_fixture,  # noqa: F401
    site,
    spec_page,
    stepped,
    with_result,
)

HOSTILE = [
    "</script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    '<a href="elsewhere.html">here</a>',
    "%{y} {{7*7}} &lt; $x$ <b>var(--red)",
]


def test_the_roofline_draws_the_kernel_and_its_reference(browser, red_site):
    browser.open(red_site)
    browser.drawn(*browser.all(".roofline"))
    reference, kernel = browser.all(".roofline .scatterlayer .point")
    assert "kernel: 0.094% of its roof 0.0288 TFLOP/s, 6.39 operations" in browser.hover(kernel)
    assert "reference: 1.7% of its roof" in browser.hover(reference)
    assert browser.texts(".roofline .annotation-text") == ["float32, 66.9 TFLOP/s", "4.81 TB/s"]


def test_a_regression_links_to_its_series_with_each_points_commit(browser, red_site):
    browser.open(red_site)
    browser.all("#red h3 a")[0].click()
    browser.drawn(*browser.wait(lambda: browser.all(":target .trend")))
    points = browser.all(":target .scatterlayer .point")
    assert len(points) == 30 + len(["disturbed", "step"])
    assert f"{nightly_runs.commit_id(25)[:10]} Night 25" in browser.hover(points[25])
    assert re.fullmatch(r"\+\d+\.\d% open\s*", browser.texts(":target .textpoint")[0])
    assert browser.texts(":target .annotation-text") == ["driver 580"]
    assert "disturbed" in browser.texts(":target .legendtext")


def test_a_new_gpu_goes_on_in_the_same_chart(browser, tmp_path):
    documents = [
        on_gpu(nightly_runs.record(n, {"a": 9}), "old" if n < 2 else "new") for n in range(4)
    ]
    browser.open(spec_page(site(tmp_path, documents), "op"))
    for chart in browser.all(".trend"):
        browser.drawn(chart)
    assert browser.texts(".annotation-text") == ["new"]


def plotted(browser, chart):
    """The types of a chart's axes, and the points of each trace by its name."""
    script = "const c = arguments[0]; return [c.layout.xaxis.type, c.layout.yaxis.type, c.data]"
    x_type, y_type, traces = browser.driver.execute_script(script, browser.drawn(chart))
    return (
        x_type,
        y_type,
        {one["name"]: dict(zip(one["x"], one["y"], strict=True)) for one in traces},
    )


def test_a_sweep_plots_time_and_bandwidth_for_the_chosen_values(browser, tmp_path):
    points = sweep_runs.grid(n=[1000, 8000, 98_000], dtype=["fp16", "bf16"])
    wrong = {"n": 8000, "dtype": "bf16"}
    document = sweep_runs.document(points, lambda at: "incorrect" if at == wrong else "passed")
    browser.open(spec_page(site(tmp_path, [document]), "op"))
    time, rate = browser.all(".sweep .chart")
    x_type, y_type, times = plotted(browser, time)
    assert (x_type, y_type, times["failed"]) == ("log", "log", {})
    assert times["kernel"] == {1000: 3, 8000: 10, 98_000: 100}
    assert times["eager"] == {1000: 6, 8000: 20, 98_000: 200}
    assert plotted(browser, rate)[2]["kernel"] == {1000: 1000, 8000: 2400, 98_000: 2940}
    assert browser.texts(".sweep option") == ["dtype=fp16", "dtype=bf16 (1 failed)"]
    browser.all(".sweep option")[1].click()
    browser.wait(lambda: list(plotted(browser, time)[2]["failed"]) == [8000])
    assert plotted(browser, rate)[2]["kernel"] == {1000: 1000, 8000: None, 98_000: 2940}


def test_a_matrix_without_a_size_gets_bars_and_its_values_stay_text(browser, tmp_path):
    document = sweep_runs.document(sweep_runs.grid(**{HOSTILE[2]: HOSTILE, "k": HOSTILE[:2]}))
    browser.open(spec_page(site(tmp_path, [document]), "op"))
    browser.drawn(*browser.all(".sweep .time"))
    assert len(browser.all(".sweep .time .barlayer .point")) == 2 * len(HOSTILE)
    assert browser.texts(".sweep .time .xtick text") == HOSTILE
    assert browser.texts(".sweep .time .xtitle") == [HOSTILE[2]]
    assert browser.texts(".sweep option") == [f"k={words}" for words in HOSTILE[:2]]
    assert not browser.all("img, a[href='elsewhere.html'], svg a, script:not([src], [type])")


def test_a_phone_in_dark_mode_gets_dark_charts_and_no_sideways_scroll(browser, red_site):
    with browser.as_phone("dark"):
        for page in (red_site, spec_page(red_site, "dirichlet_problem")):
            browser.open(page)
            browser.drawn(browser.all(".chart")[0])
            paper = browser.all(".main-svg")[0].value_of_css_property("background-color")
            assert int(re.search(r"\d+", paper)[0]) < 64
            assert browser.all("html")[0].get_property("scrollWidth") <= PHONE_WIDTH


def test_a_phone_shows_every_figure_of_every_table_whatever_the_names(browser, tmp_path):
    long = "fused_linear_cross_entropy_" * 3
    document = with_result(real("h200_eval_record"), spec=long)
    (result,) = document["results"]
    result["cases"][0]["name"] = result["benchmarks"][0]["case"] = long
    baselines = ["compile", "cudnn", "triton", long]
    result["benchmarks"][0]["timings"] += [{"contender": b, "median_us": 12345} for b in baselines]
    sweep = sweep_runs.document(sweep_runs.grid(n=range(1000, 15_000, 1000), **{long: [long]}))
    index = site(tmp_path, [document, sweep])
    cut_off = """return [...document.querySelectorAll("td")].filter((cell) => {
        const {width, right} = cell.getBoundingClientRect();
        const fits = width && right <= innerWidth && cell.scrollWidth <= cell.clientWidth + 1;
        return cell.textContent.trim() && !fits;
    }).map((cell) => cell.textContent)"""
    with browser.as_phone():
        for page in (index, *index.parent.glob("specs/*")):
            browser.open(page)
            assert browser.all("td")
            assert browser.run(cut_off) == []
            for box in browser.all("html, .scroll"):
                assert box.get_property("scrollWidth") == box.get_property("clientWidth")


def test_names_and_commit_messages_stay_text(browser, tmp_path):
    name = " ".join(reversed(HOSTILE))
    documents = [nightly_runs.record(n, {"a": stepped(n, at=10)}) for n in range(20)]
    profiles = real("h200_eval_record")["results"][0]["benchmarks"][0]["profiles"]
    for night, document in enumerate(documents):
        document["commit"]["subject"] = HOSTILE[night % len(HOSTILE)]
        (benchmark,) = with_result(on_gpu(document, name), spec=name)["results"][0]["benchmarks"]
        benchmark["timings"] += [{"contender": words, "median_us": 300} for words in HOSTILE]
        benchmark.update(case=HOSTILE[1], profiles=profiles, summary=name)
    index = site(tmp_path, documents)
    injected = "img, a[href='elsewhere.html'], svg a, script:not([src], [type])"

    def shows(point, words):
        label = browser.hover(point)
        return words.replace(" ", "") in label.replace(" ", "") and not browser.all(injected)

    browser.open(index)
    assert set(browser.texts("#red bdi")) == {HOSTILE[1], HOSTILE[2]}
    browser.drawn(*browser.all(".roofline"))
    assert browser.texts(".roofline .legendtext")[0].startswith("<img src=x onerror")
    assert shows(browser.all(".roofline .scatterlayer .point")[1], name)

    browser.open(*index.parent.glob("specs/*"))
    assert browser.texts("h1, .summary") == [name, name]
    browser.drawn(*browser.all(".trend"))
    assert set(HOSTILE) < set(browser.texts(".trend .legendtext"))
    points = browser.all(".trend .scatterlayer .point")
    assert all(map(shows, points, HOSTILE))
    assert shows(points[-1], name)  # the step
    assert browser.driver.title.startswith(name)
