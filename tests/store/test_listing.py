"""Every filter of the list of executions reads about as much when ten times as many are stored."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.connections import connected
from tests.support.servers import start_server
from waypost.store import executions, history, listing
from waypost.store.database import _PLANNER, LAST_ID
from waypost.store.listing import Filter

BEGINNING = datetime(2020, 1, 1, tzinfo=UTC)
# One a minute. The first ten are the rare ones, so a search in the order of ids would meet them last.
FILL = """with made as (insert into executions (id, user_id, sequence, nonce, version_id, created_at, updated_at,
        has_frames, status, workflow, labels, note, state, waits_for, error_name, key)
    select (lpad(to_hex((extract(epoch from at) * 1000)::int8), 12, '0') || '40008000000000000000')::uuid,
        case when n = 10 then 2 else 1 end, 1, 1, case when n < 3 then 2 else 1 end, at, at, false,
        case when n < 5 then 'failed' when n % 2 = 0 then 'waiting' else 'completed' end::execution_status,
        case when n < 6 then 'rare' else 'common' end, array['env=prod', 'ticket=' || n], '', '{}',
        case when n = 8 then 3 when n % 2 = 0 then 1 else 0 end, case when n < 4 then 'Oops'::bytea end, n::text
    from generate_series($1::int, $2) n, lateral (select $3::timestamptz + n * interval '1 minute' as at) it
    returning id, user_id, labels)
    insert into execution_labels select user_id, unnest(labels), id from made"""
STEPS = """insert into history select $1, n, convert_to('fan[' || n || ']', 'UTF8'),
    '{"id": "1-a", "outcome": "answered", "closed_at": 1}' from generate_series($2::int, $3) n"""
BLOCKS = """select sum(pg_stat_get_xact_blocks_fetched(oid))::int8 from pg_class
    where relnamespace = 'public'::regnamespace"""


def minute(number):
    return BEGINNING + timedelta(minutes=number)


FILTERS = {
    "status": (Filter("failed"), [4, 3, 2, 1]),
    "workflow": (Filter(workflow="rare"), [5, 4, 3, 2, 1]),
    "narrowed key": (Filter(within=["rare", "absent"]), [5, 4, 3, 2, 1]),
    "two labels": (Filter(labels={"env": "prod", "ticket": "7"}), [7]),
    "label and status": (Filter("failed", labels={"env": "prod"}), [4, 3, 2, 1]),
    "status and workflow": (Filter("waiting", "rare"), []),
    "version": (Filter(version=2), [2, 1]),
    "what it waits for": (Filter(waits_for=2), [8]),
    "error": (Filter(error_name="Oops"), [3, 2, 1]),
    "created before": (Filter(created_before=minute(3)), [2, 1]),
    "created between": (Filter(created_after=minute(7), created_before=minute(9)), [8, 7]),
    "created after": (Filter(created_after=minute(10**6)), []),
    "updated before": (Filter(updated_before=minute(3)), [2, 1]),
    "key": (Filter(workflow="common", key="7"), [7]),
    "key and status": (Filter("failed", "common", key="7"), []),
}


@pytest.mark.parametrize("planned", ["while empty", "without statistics", "with statistics"])
async def test_no_filter_reads_more_of_a_larger_table(postgres, planned):
    async with start_server(url := await postgres.create_database()):
        pass
    async with connected(url) as db, db.transaction():  # The counts of blocks are those of one transaction.
        for setting in _PLANNER.items():
            await db.execute("select set_config($1, $2, true)", *setting)
        await db.execute("""insert into users (name) values ('a'); insert into workflows values (1, 'rare');
            insert into versions select n, 1, 'rare', n, '', '', '', '', '' from generate_series(1, 2) n""")

        async def measured(reading):
            before = await db.fetchval(BLOCKS)
            return await reading, await db.fetchval(BLOCKS) - before

        blocks = []
        if planned == "while empty":
            for wanted in (Filter(), *(it for it, _ in FILTERS.values())):
                await listing.page(db, 1, wanted, LAST_ID, 50)
            await history.after(db, LAST_ID, 0, "fan[7]", 50)
        for first, last in ((1, 1500), (1501, 15_000)):
            await db.execute(FILL, first, last, BEGINNING)
            await db.execute(STEPS, LAST_ID, first, last)
            if planned == "with statistics":
                await db.execute("analyze executions, execution_labels, history")
            blocks.append(read := {})
            for name, (wanted, expected) in FILTERS.items():
                found, read[name] = await measured(listing.page(db, 1, wanted, LAST_ID, 50))
                assert [int(it.identity.key) for it in found] == expected, name
            found, read["another user"] = await measured(listing.page(db, 2, Filter(), LAST_ID, 50))
            assert len(found) == 1
            (found, _), read["a branch's history"] = await measured(history.after(db, LAST_ID, 0, "fan[7]", 50))
            assert [it.branch for it in found] == ["fan[7]"]
    small, large = blocks
    assert {name: (small[name], it) for name, it in large.items() if it > 1.5 * small[name]} == {}


async def test_a_burst_of_timers_that_the_statistics_do_not_show_is_claimed_row_by_row(postgres):
    async with start_server(url := await postgres.create_database()):
        pass
    async with connected(url) as db:
        await db.execute(FILL, 1, 500, BEGINNING)
        await db.execute("vacuum analyze executions")
        async with db.transaction():
            for setting in _PLANNER.items():
                await db.execute("select set_config($1, $2, true)", *setting)
            await db.execute(FILL, 501, 8000, BEGINNING)
            await db.execute("update executions set due_at = created_at")
            before = await db.fetchval(BLOCKS)
            assert len(await executions.claim_due(db, 2, 20, [])) == 20
            assert await db.fetchval(BLOCKS) - before < 20 * 50
