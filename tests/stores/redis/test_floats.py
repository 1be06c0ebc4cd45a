"""Redis rounds every number that a script returns. Dragonfly keeps a float, and sends it as text."""

import pytest

from django_ratelimit_plans import stores, usage
from django_ratelimit_plans.core.specs import ALGORITHMS
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.stores.redis import encoding
from tests.shortcuts import fail, limit

# Takes every number in a reply for a float, and fails on a fraction in any argument of a command.
AS_FLOATS = b"""
local real = redis
local redis = {pcall = real.pcall, call = function(...)
  for _, each in ipairs({...}) do assert(type(each) ~= 'number' or each %% 1 == 0, 'a fraction') end
  return real.call(...)
end}
local function as_floats(reply)
  if type(reply) == 'number' then return string.format('%%.1f', reply) end
  if type(reply) == 'table' then for index, each in ipairs(reply) do reply[index] = as_floats(each) end end
  return reply
end
return as_floats((function() %b end)())
"""


@pytest.fixture(autouse=True)
def _floats(db, redis, monkeypatch):
    """The wrapped source has another hash, so the server never has the script, and each call sends it."""

    def with_source(command, script):
        wrapped = encoding.Script()
        wrapped.sha, wrapped.source = script.sha, AS_FLOATS % script.source
        return encoding.with_source(command, wrapped)

    redis.client.script_flush()
    monkeypatch.setattr("django_ratelimit_plans.stores.redis.store.with_source", with_source)


def test_an_open_journal_is_listed_and_read(calls, sam, monkeypatch, caplog):
    monkeypatch.setattr("django_ratelimit_plans.db.writer.Writer.write_in_background", lambda writer: None)
    limit("2/month")
    assert calls(3) == 2
    (journal,) = stores.get_store().open_journals()
    assert {type(number) for number in journal[1:]} == {int}
    assert usage(sam)[0].used == 2
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("algorithm", sorted(set(ALGORITHMS) - {"leaky_bucket", "concurrency"}))
def test_each_algorithm_counts(calls, algorithm):
    limit("7/d", algorithm=algorithm)
    assert calls(8) == 7


def test_a_lock_is_kept_and_listed(sam):
    assert fail(6) == [401] * 5 + [429]
    assert len(current_locks()) == 1
