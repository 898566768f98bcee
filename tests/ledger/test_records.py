from thermoledger.model.events import Event
from thermoledger.store import documents, events
from thermoledger.store.documents import Document


def test_events_are_kept_once_and_found_by_device_or_host(ledger):
    own = Event(1, "cooldown", "start", "Hot.", device_ids=("GPU-a%",))
    host_wide = Event(2, "guard", "critical", "Hot.", host="n1")
    others = Event(3, "cooldown", "start", "Hot.", host="n1", device_ids=("GPU-ab",))
    with ledger.database.writing() as connection:
        events.add(connection, [own, host_wide, others, own])
        events.add(connection, [own])
        assert events.find(connection) == [others, host_wide, own]
        assert events.find(connection, device_id="GPU-a%", host="n1") == [host_wide, own]
        assert events.find(connection, kinds=["cooldown"], until_s=2) == [own]
        assert events.find(connection, codes=["critical", "star"]) == [host_wide]
        assert events.find(connection, other_than=["critical"]) == [others, own]


def test_a_chatty_kind_of_event_does_not_push_out_a_rare_one(ledger, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS_PER_KIND", 3)
    chatter = [Event(time_s, "traffic", "share", "") for time_s in range(20, 30)]
    rare = [Event(time_s, "guard", "critical", "") for time_s in (1, 10)]
    with ledger.database.writing() as connection:
        events.add(connection, chatter + rare)
        events.expire(connection, before_s=5)
        assert [event.time_s for event in events.find(connection)] == [29, 28, 27, 10]


def test_documents_replace_by_key_and_time(ledger):
    with ledger.database.writing() as connection:
        documents.put(connection, "note", [Document("a", 1, "old"), Document("a", 2, "kept")])
        documents.put(connection, "note", [Document("a", 1, "new"), Document("b", 1, "gone")])
        documents.remove(connection, "note", key="b")
        assert documents.find(connection, "note", str) == [("a", 1, "new"), ("a", 2, "kept")]
