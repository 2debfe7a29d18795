"""The model of all sessions, and the check of each round against it."""

import dataclasses
import graphlib
from collections import Counter

from model import methods
from model.hazards import aims_at, note_hazards
from model.jobs import JOB_METHODS, Jobs
from model.orders import MismatchError, Search, describe
from model.servers import KEYS, NAMES, TEMPORARY_NAMES
from model.session import TENANT_WITH_QUOTA, Session, Surroundings
from model.steps import fork_target, matches, refused

LARGE = 100 << 10  # more than any snapshot without a ballast


def require(condition, complaint, step):
    if not condition:
        raise MismatchError(f"{complaint}:\n{step}")


def may_have_forked(step):
    return step.method == "fork" and "was carried out" in (step.reply or {}).get("message", "was carried out")


def waking(fork):
    return dataclasses.replace(fork, method="wake", params={"session": fork.params["new"]}, follows=fork)


class Checker:
    def __init__(self):
        # Races and lost replies leave doubt, so each session has a set of states that it may be in.
        self.states = {key: {Session(has_quota=key.tenant == TENANT_WITH_QUOTA)} for key in KEYS}
        self.exports = {}
        self.doomed = set()  # sessions whose worker may have been killed without the server knowing yet
        self.jobs = Jobs()
        self.seen = Counter()

    def guess(self, key):
        """One state that the session may be in, for choosing steps that are likely to do something."""
        return max(self.states[key], key=lambda state: (state.holder is not None, describe(state)))

    def check(self, steps, end, stop, *, is_tight):
        fillers = {key for key in KEYS if self.may_fill_quota(key, steps)}
        full = {key for key in KEYS if key.tenant == TENANT_WITH_QUOTA and fillers - {key}}
        pinned = full | {key for key in KEYS if self.may_be_pinned(key, steps)}
        note_hazards(steps, pinned, self.doomed, full, is_tight=is_tight)
        check_cancels(steps)
        self.jobs.note(steps)
        for step in steps:
            self.check_alone(step, steps)
        self.jobs.note_ends(steps)
        steps = steps + [waking(step) for step in steps if may_have_forked(step)]
        copies, graph = {}, {key: set() for key in KEYS}
        for step in filter(fork_target, steps):
            graph[fork_target(step)].add(step.key)
        for key in graphlib.TopologicalSorter(graph).static_order():
            own = [step for step in steps if concerns(step, key)]
            # Under a tight budget, a worker that cannot be evicted may be ended for another tenant's sake.
            may_die = key in self.doomed or (is_tight and (key in pinned or bool(own)))
            search = Search(key, own, self.rule(key, copies), Surroundings(may_die, key in full, stop), end)
            self.states[key] = search.final_states(self.states[key])
            copies |= {step: sources for step, sources in search.copies.items() if step.key == key}
        self.collect_exports(steps, copies)

    def rule(self, key, copies):
        def outcomes(session, step):
            if step.method == "sessions":
                return methods.listed(session, step, key.name)
            if step.key != key:
                return methods.forked(session, step, copies[step])
            return methods.outcomes(session, step, self.exports)

        return outcomes

    def may_be_pinned(self, key, steps):
        return any(state.is_pinned for state in self.states[key]) or any(
            step.key == key and (key.name in TEMPORARY_NAMES or step.kind in ("bomb", "ballast", "block"))
            for step in steps
        )

    def may_fill_quota(self, key, steps):
        return key.tenant == TENANT_WITH_QUOTA and (
            any(
                state.obstacle == "quota" or (state.upload and state.upload.size > LARGE)
                for state in self.states[key]
            )
            or any(
                step.key == key and (step.kind == "ballast" or len(step.params.get("data", b"")) > LARGE)
                for step in steps
            )
        )

    def check_alone(self, step, steps):
        """What can be checked without knowing a session's state."""
        reply = step.reply
        outcome = "no reply" if reply is None else reply.get("refused") or reply.get("status", "ok")
        self.seen[step.method, outcome] += 1
        self.seen["rollback", "told later"] += "was not carried out" in (reply or {}).get("message", "")
        if reply is None or ("stop" in step.hazards and reply.get("refused") == "shutting_down"):
            return
        if step.expected is not None and step.key not in KEYS:
            excuses = [refused(code) for code in methods.no_worker(step)]
            require(
                any(matches(p, reply) for p in [step.expected, *excuses]), f"expected {step.expected}", step
            )
        elif step.method == "sessions":
            require({entry["session"] for entry in reply["sessions"]} <= set(NAMES), "a strange name", step)
        elif step.method == "info":
            # It skips the session's queue. The model shows that it changes nothing, by leaving it out.
            allowed = [{"session": step.key.name}, refused("unknown_session")]
            require(any(matches(pattern, reply) for pattern in allowed), f"expected one of {allowed}", step)
        elif step.method in JOB_METHODS:
            allowed = self.jobs.allowed(step)
            require(any(matches(pattern, reply) for pattern in allowed), f"expected one of {allowed}", step)
        elif step.method == "cancel":
            has_target = any(
                aims_at(step, other)
                for other in steps
                if other.method in ("run", "exec", "call", "resume", "diff", "merge")
            )
            require(reply in [{"cancelled": False}, {"cancelled": has_target}], "nothing to cancel", step)
        elif reply.get("status") == "ok" and step.params.get("stream"):
            require(step.streamed == reply["stdout"], f"the stream was {step.streamed!r}", step)
        if reply.get("status") == "ok":
            asked = [["ask", step.cell.number]] if step.kind == "host" else []
            require(step.host_calls == asked, f"the host calls were {step.host_calls}", step)

    def collect_exports(self, steps, copies):
        deleted = {step.key for step in steps if step.method == "delete"}
        for step in steps:
            if step.method != "export" or "cursor" in step.params or step.key in deleted:
                continue
            pieces = [other.reply or {} for other in steps if other.number == step.number]
            if all("data" in piece for piece in pieces):
                data = b"".join(piece["data"] for piece in pieces)
                require(len(data) == step.reply["size"], f"the pieces have {len(data)} bytes", step)
                self.seen["export", "in pieces" if len(pieces) > 1 else "whole"] += 1
                self.exports[data] = {entry.content for entry, _ in copies[step]}
        for data in list(self.exports)[:-8]:
            del self.exports[data]

    def check_stop(self, stop, *, is_clean):
        """Follows the check of the round that had the stop. A clean exit says that all was saved."""
        may_have_lost = False
        for key, states in self.states.items():
            endings = [state for state in states if state.holder != stop.server]
            may_have_lost |= any(state.lost_at_stop for state in endings)
            self.states[key] = {
                state._replace(lost_at_stop=False)
                for state in endings
                if not (state.lost_at_stop and is_clean)
            }
            require(self.states[key], "the server exited with 0, but could not have saved this", key)
        require(
            is_clean or may_have_lost or not stop.is_graceful, "the server failed with nothing to lose", stop
        )


def check_cancels(steps):
    """One `cancel` ends at most one run."""
    for step in steps:
        if step.status == "cancelled" and "stop" not in step.hazards:
            alike = [other for other in steps if (other.key, other.server) == (step.key, step.server)]
            ended = sum(other.status == "cancelled" and "stop" not in other.hazards for other in alike)
            asked = sum(other.method == "cancel" and other.reply != {"cancelled": False} for other in alike)
            require(ended <= asked, f"{asked} cancels ended {ended} runs", step)


def concerns(step, key):
    if step.method == "sessions":
        return step.tenant == key.tenant
    return step.method not in ("cancel", "info", *JOB_METHODS) and key in (step.key, fork_target(step))
