import json
from xml.etree import ElementTree

import pytest

from spillflow.cli import main
from spillflow.config.load import load_cluster
from spillflow.core.errors import ConfigError
from spillflow.scaling.analysis import analyse
from spillflow.scaling.clock import ParallelClock
from spillflow.scaling.plot import render_plot
from spillflow.scaling.projection import parse_link_speed
from spillflow.scaling.study import Sample, Trial
from spillflow.scaling.table import render_text

SVG = "{http://www.w3.org/2000/svg}"


def trial(count, *seconds, limit=None, idle=1.0, parallel=0.8):
    """Of 1,000 rows and 10 GB."""
    return Trial(
        count=count,
        limit=limit,
        rates=[1000 / each for each in seconds],
        samples=[
            Sample(seconds=each, busy_seconds=each - idle, parallel_seconds=each * parallel)
            for each in seconds
        ],
        rows=1000,
        decoded_bytes=10**10,
        settings={"gpus": count},
    )


def amdahl():
    """Two serial seconds, and eight that are shared out."""
    return [trial(count, 2 + 8 / count) for count in (4, 1, 2)]


def test_points_are_medians_in_rising_order():
    study = analyse("job", "gpu", [trial(4, 5), trial(2, 8, 80, 7)])
    figures = [(p.count, p.seconds, p.speed_up, p.efficiency) for p in study.series[0].points]
    assert figures == [(2, 8, 1, 1), (4, 5, 1.6, 0.8)]
    assert study.series[0].points[1].bytes_per_second == 2e9
    assert "With 2 GPUs, the runs differ by" in study.remarks[0]


@pytest.mark.parametrize(("least", "count"), [(0.9, 1), (0.7, 2), (0.6, 4)])
def test_the_fastest_count_that_is_efficient_enough_is_recommended(least, count):
    assert analyse("job", "gpu", amdahl(), least).recommendation.count == count


def test_a_slower_count_is_never_recommended():
    study = analyse("job", "gpu", [trial(1, 10), trial(2, 11)], 0)
    assert study.recommendation.count == 1
    assert "slower than with 1" in study.remarks[0]


def test_a_limit_that_cripples_one_gpu_does_not_sell_two():
    low = [trial(1, 40, limit="1GB"), trial(2, 9, limit="1GB")]
    study = analyse("job", "gpu", [*low, trial(1, 10, limit="0.6"), trial(2, 9.5, limit="0.6")])
    assert (study.recommendation.count, study.recommendation.limit) == (1, "0.6")
    assert [series.limit for series in study.series] == ["1GB", "0.6"]
    assert "a limit of 1GB the speed-up is more than linear" in study.remarks[0]


@pytest.mark.parametrize(("trials", "basis"), [(amdahl(), "fit"), ([trial(1, 10)], "schedule")])
def test_the_projection_follows_from_the_two_parts(trials, basis):
    study = analyse("job", "gpu", trials)
    projection = study.projection
    assert projection.basis == basis
    assert (projection.serial_seconds, projection.parallel_seconds) == pytest.approx((2, 8))
    cases = [(c.count, c.decoded_bytes, c.seconds, c.most_seconds) for c in projection.cases]
    expected = [(8, 1e10, 3, 3), (1, 1e12, 901, 1000), (8, 1e12, 201, 300)]
    assert cases == [pytest.approx(case) for case in expected]
    assert "Not measured" in render_text(study)
    assert "1 TB on 8 GPUs: 3.35 min to 5 min" in render_text(study)


def test_a_slow_link_bounds_the_projection():
    trials = amdahl()
    for each in trials:
        for sample in each.samples:
            sample.sent_bytes = int(5e9 * (1 - 1 / each.count))
    study = analyse("job", "gpu", trials, link_speed=1e8)
    eight, one, _ = study.projection.cases
    # Half of 10 GB is exchanged. Seven eighths of that cross, and eight workers share the sending.
    sending = 5e9 * 7 / 8 / 8 / 1e8
    expected = sending, 2 + sending, 2 + 1 + sending
    assert (eight.link_seconds, eight.seconds, eight.most_seconds) == pytest.approx(expected)
    assert one.link_seconds is None
    assert "100 MB a second from each worker, for exchanging 50% of the" in render_text(study)


def test_one_worker_shows_no_exchange_so_only_the_high_end_has_one():
    study = analyse("job", "gpu", [trial(1, 10)], link_speed=1e8)
    eight = study.projection.cases[0]
    assert (eight.seconds, eight.most_seconds) == pytest.approx((3, 3 + 1e10 * 7 / 8 / 8 / 1e8))
    assert "(assumed)" in render_text(study)


@pytest.mark.parametrize("text", ["", "fast", "0", "-1GB", "25Gb/s", "GB"])
def test_a_link_speed_is_in_bytes(text):
    assert parse_link_speed("2.5GB/s") == parse_link_speed("2500 MB") == 2.5e9
    with pytest.raises(ConfigError, match="should be bytes a second"):
        parse_link_speed(text)


def test_an_input_that_is_too_small_to_share_out_is_pointed_out():
    study = analyse("job", "cpu", [trial(1, 10, parallel=0.1)])
    assert "fewer than two tasks" in study.remarks[0]


def test_the_clock_tells_idle_serial_and_parallel_time_apart():
    steps = [
        (1, "a", "processing"),
        (3, "b", "queued"),
        (4, "c", "waiting"),
        (7, "a", "memory"),
        (8, "b", "processing"),
        (10, "b", "erred"),
        (50, "c", "forgotten"),
    ]
    clock = ParallelClock(iter(at for at, _, _ in steps).__next__)
    for _, key, state in steps:
        clock.transition(key, None, state)
    assert (clock.busy, clock.parallel) == (9, 4)


def test_the_plot_has_each_point_in_each_panel():
    root = ElementTree.fromstring(render_plot(analyse("<a&b>", "gpu", amdahl())))
    assert root.find(f"{SVG}title").text.startswith("<a&b>")
    heights = [
        [-float(dot.get("cy")) for dot in g.iter(f"{SVG}circle")] for g in root.iter(f"{SVG}g")
    ]
    throughput, speed_up, efficiency, _ = heights
    assert len(throughput) == 3
    assert (throughput, speed_up) == (sorted(throughput), sorted(speed_up))
    assert efficiency == sorted(efficiency, reverse=True)


def test_given_figures_are_fitted_saved_and_gone_over_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "spillflow-scaling" / "figures"
    assert main(["scale", "--rates", "100,160,228.571", "--gpus", "1,2,4"]) == 0
    printed = capsys.readouterr().out
    assert "P = 0.750 +/- 0.000, ceiling 4.0x" in printed
    assert "a rate of 290.91 on 8 GPUs" in printed
    assert load_cluster(None, str(folder / "profile.yaml"), {}).gpus == 2

    saved = folder / "study.json"
    assert main(["scale", "--from", str(saved), "--min-efficiency", "0.5", "--json"]) == 0
    study = json.loads(capsys.readouterr().out)
    assert study == json.loads(saved.read_text())
    assert (study["format_version"], study["measured"]) == (1, False)
    assert load_cluster(None, str(folder / "profile.yaml"), {}).gpus == 4

    saved.write_text(json.dumps({**study, "format_version": 2}))
    assert main(["scale", "--from", str(saved)]) == 2
    assert "has format version 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rates 5", "two counts or more"),
        ("--rates 5,x", "should look like --rates"),
        ("--rates 5,nan", "should be above 0"),
        ("--rates 5,0", "should be above 0"),
        ("--rates 5,6 --gpus 1,2,4", "3 counts, but --rates has 2"),
        ("--rates 5,6 --gpus 2,2", "a count twice"),
        ("--rates 5,6 --gpus 0,1", "counts from 1 up"),
        ("--rates 5,6 --min-efficiency 70", "from 0 to 1"),
        ("--rates 5,6 --warmup 0", "--warmup needs a pipeline file"),
        ("--from absent.json", "There is no absent.json"),
        ("--from .", "Cannot read ."),
    ],
)
def test_bad_figures(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["scale", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
