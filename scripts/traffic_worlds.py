"""Invented traffic to a router, with the habits of real traffic that can break a certificate."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

TEAMS = ("billing", "delivery", "account", "faults")
WORLDS = ("plain", "conversations", "heavy hitter", "template", "noisy router", "outages", "served")
SCHEMA = {
    "type": "object",
    "properties": {"team": {"type": "string", "enum": [*TEAMS, "concierge"]}},
    "required": ["team"],
    "additionalProperties": False,
}

_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]


@dataclass(frozen=True)
class Call:
    request: dict[str, Any]
    team: str
    """What the router answers, or would have answered if it had not failed."""
    has_failed: bool = False

    @property
    def response(self) -> dict[str, Any]:
        message = {"role": "assistant", "content": json.dumps({"team": self.team})}
        usage = {"prompt_tokens": 120, "completion_tokens": 8}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    @property
    def line(self) -> str:
        outcome = {"error": "HTTP 503"} if self.has_failed else {"response": self.response}
        return json.dumps({"request": self.request, **outcome}) + "\n"


class World:
    """Each word pulls towards one team, and the router adds the pulls up."""

    def __init__(self, name: str, seed: int) -> None:
        self._name, self._chance = name, random.Random(f"{name} {seed}")
        words = sorted({self._word() for _ in range(400)})
        self._pulls = {word: (self._chance.choice(TEAMS), self._chance.random()) for word in words}
        self._by_team = {
            team: [word for word in words if self._pulls[word][0] == team] for team in TEAMS
        }
        # Of known words, or the heads would call it novel and never answer it.
        self.heavy_hitter = " ".join(self._by_team["delivery"][:6])
        self._open: list[tuple[list[dict[str, str]], str]] = []
        self.sent = 0

    def calls(self, count: int, *, changes_at: int = 0) -> Iterator[Call]:
        """The router's answer to the heavy hitter changes after `changes_at` calls in all."""
        for _ in range(count):
            self.sent += 1
            system, turns, team = "Route the customer's message to a team.", *self._message()
            if self._name == "heavy hitter" and self._chance.random() < 0.25:
                turns = [{"role": "user", "content": self.heavy_hitter}]
                team = "delivery" if self.sent <= changes_at else "billing"
            if self._name == "template":
                plan = self._chance.choices(["free", "pro", "platinum"], [70, 26, 4])[0]
                today = date(2026, 1, 1) + timedelta(days=self.sent // 1000)
                system += f"\nToday is {today}.\nCustomer: {self._word().title()}\nPlan: {plan}"
                team = "concierge" if plan == "platinum" else team
            if self._name == "noisy router" and self._chance.random() < 0.04:
                team = self._chance.choice(TEAMS)
            request = {
                "model": "router",
                "messages": [{"role": "system", "content": system}, *turns],
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "Route", "schema": SCHEMA, "strict": True},
                },
            }
            yield Call(request, team, self._name == "outages" and self.sent % 700 < 14)

    def _word(self) -> str:
        return "".join(self._chance.choices(_SYLLABLES, k=3))

    def _message(self) -> tuple[list[dict[str, str]], str]:
        """In a conversation the router keeps its first answer, so its turns fail together."""
        chance = self._chance
        topics = chance.choices(TEAMS, k=2)
        words = [chance.choice(self._by_team[topics[chance.random() < 0.3]]) for _ in range(6)]
        pulls = [self._pulls[word] for word in words]
        team = max(TEAMS, key=lambda team: sum(pull for own, pull in pulls if own == team))
        turns = [{"role": "user", "content": " ".join(words)}]
        if self._name != "conversations":
            return turns, team
        if len(self._open) > 10:
            earlier, team = self._open.pop(chance.randrange(len(self._open)))
            turns[0]["content"] = f"{self._word()} {self._word()}"
            turns = [*earlier, {"role": "assistant", "content": "Tell me more."}, *turns]
        if len(turns) < 11 and chance.random() < 0.7:
            self._open.append((turns, team))
        return turns, team
