from bench.runner.clients import Throttle


def starts(throttle, count):
    return [throttle.reserve(0.0)[0] for _ in range(count)]


def test_no_second_holds_more_than_the_limit():
    assert starts(Throttle(3), 7) == [0, 0, 0, 1, 1, 1, 2]


def test_a_limit_under_one_a_second():
    assert starts(Throttle(0.5), 3) == [0, 2, 4]


def test_a_case_of_several_requests_is_charged_for_all():
    throttle = Throttle(4)
    throttle.settle(0.0, throttle.reserve(0.0)[1], requests=4)
    assert starts(throttle, 2) == [1, 2]


def test_the_wait_is_outside_latency_and_wall_time(probe):
    comparison = probe.compare(["probe,label=a,max_rps=4"], 2)  # three more go to the warm-up
    first, second = comparison.runs[0].cases
    assert comparison.summaries[0].latency <= (first.latency_ms + second.latency_ms) / 1000 + 1e-6
    assert second.latency_ms / 1000 < second.started_s - first.started_s
