"""Grouping, pacing and all-clears, on a simulated clock."""

import msgspec

from thermoledger.control.guard.ladder import Step
from thermoledger.control.incidents.incident import Incident
from thermoledger.control.notices import outbox as limits
from thermoledger.control.notices.alarms import Alarms
from thermoledger.control.notices.fleet_notices import incident_notices, silence_notices
from thermoledger.control.notices.guard_notices import GuardNotices
from thermoledger.control.notices.outbox import Notice, Outbox, message_of

START_S = 1_800_000_000


def deliver(codes_by_second, seconds, is_down=lambda second: False):
    """Gives each message with its second, and the seconds of the tries that failed."""
    alarms, outbox, sent, failed = Alarms({}), Outbox(), [], []
    rules = GuardNotices("spark-2", alarms)
    for second in range(seconds):
        now_s = START_S + second
        for code in codes_by_second.get(second, ()):
            for notice in rules.of_step(now_s, Step(code, f"{code} at {second}.")):
                outbox.add(notice)
        if outbox.wait_s(now_s) == 0 and is_down(second):
            outbox.failed(now_s)
            failed.append(second)
        elif outbox.wait_s(now_s) == 0:
            sent.append((second, message_of(outbox.waiting, alarms.titles, now_s, outbox.dropped)))
            outbox.sent(list(outbox.waiting), now_s)
    return sent, failed


def test_an_episode_is_one_alarm_one_reminder_and_one_all_clear():
    steps = {0: ["warning"], 1: ["critical", "engine_stopped", "clock_set"], 400: ["recovery"]}
    sent, _ = deliver(steps | {second: ["still_critical"] for second in (61, 121, 181)}, 500)
    assert [(second, message.level, message.title) for second, message in sent] == [
        (2, "critical", "spark-2 is too hot"),
        (63, "critical", "spark-2 is still too hot"),
        (402, "clear", "spark-2 is back to normal"),
    ]
    assert sent[0][1].body == "warning at 0.\ncritical at 1.\nengine_stopped at 1."


def test_a_box_that_flaps_all_day_is_paced_and_the_last_word_is_true():
    steps = {s: ["critical" if s % 60 == 0 else "recovery"] for s in range(0, 86_400, 30)}
    sent, _ = deliver(steps, 90_000)
    assert len(sent) <= 2 * limits.BURST + 90_000 / limits.PERIOD_S
    assert sent[-1][1].level == "clear"


def test_a_critical_alarm_passes_a_limit_that_warnings_have_used_up():
    steps = {s: ["warning" if s % 20 == 0 else "recovery"] for s in range(0, 200, 10)}
    sent, _ = deliver(steps | {205: ["critical"]}, 210)
    assert (len(sent), sent[-1][0], sent[-1][1].level) == (limits.BURST + 1, 205, "critical")


def test_what_waited_out_an_outage_comes_as_one_dated_message_that_is_no_alarm():
    sent, failed = deliver({0: ["critical"], 600: ["recovery"]}, 4000, lambda s: s < 3600)
    assert failed[:4] == [2, 4, 8, 16] and len(failed) < 20
    ((_, message),) = sent
    assert message.level == "clear" and " min ago: critical at 0." in message.body


def test_there_is_no_all_clear_while_something_else_is_wrong():
    sent, _ = deliver({0: ["critical", "peer_lost"], 10: ["recovery"], 20: ["peer_back"]}, 30)
    assert [message.level for _, message in sent] == ["critical", "info", "clear"]


def test_a_clock_that_steps_back_holds_nothing_up():
    outbox = Outbox()
    outbox.add(Notice(START_S, "warning", "", ""))
    outbox.failed(START_S)
    assert outbox.wait_s(START_S - 86_400) == 0


def test_a_restarted_guard_repeats_no_alarm_and_clears_those_that_are_over():
    titles = {}
    first = GuardNotices("box", Alarms(titles))
    for code in ("critical", "action_failed", "unguarded"):
        first.of_step(0, Step(code, ""))
    second = GuardNotices("box", Alarms(titles))
    assert [notice.title for notice in second.of_start(1)] == ["box is guarded again"]
    assert second.of_step(1, Step("action_failed", "")) == []
    assert [notice.title for notice in second.of_calm(70)] == ["box is back to normal"]
    assert list(titles) == ["failed: "]


def test_a_dead_rack_is_one_short_message_and_an_imported_log_is_none():
    alarms, heard, outbox = Alarms({}), set(), Outbox()
    hosts = [f"node-{number}" for number in range(500)]
    assert not silence_notices(alarms, heard, dict.fromkeys(hosts, 1) | {"old": 9e4}, 60, 0)
    for notice in silence_notices(alarms, heard, dict.fromkeys([*hosts, "old"], 61), 60, 61):
        outbox.add(notice)
    message = message_of(outbox.waiting, alarms.titles, 61, outbox.dropped)
    assert len(alarms.titles) == 500 and len(message.body) < 2000
    assert message.body.endswith(f"And {500 - limits.MAX_LINES} more.")


def test_an_incident_is_told_once_and_not_while_a_person_has_it():
    fields = dict.fromkeys(Incident.__struct_fields__, "") | {"hosts": ("n",), "state": "open"}
    incident = Incident(**fields | {"id": "a", "title": "n/gpu0: fan", "severity": "warning"})
    silenced = msgspec.structs.replace(incident, state="silenced")
    silent_host = msgspec.structs.replace(incident, id="b", kind="missing", cause="host")
    alarms = Alarms({})
    told = [
        [notice.level for notice in incident_notices(alarms, {"n"}, incidents, 0)]
        for incidents in ([incident], [incident], [silenced], [incident], [silent_host], [])
    ]
    assert told == [["warning"], [], [], ["warning"], ["clear"], []]
