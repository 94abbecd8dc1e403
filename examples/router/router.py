"""What an invented bike-hire firm's router answers for each rider's message."""

from typing import Literal

from pydantic import BaseModel, Field


class Route(BaseModel):
    team: Literal["rides", "payments", "repairs", "account"] = Field(
        description="Which team should answer?"
    )
    unsafe: bool = Field(description="Could someone get hurt?")
    urgency: int = Field(ge=1, le=3, description="How urgent is it, from 1 (can wait) to 3 (now)?")
    vehicle: Literal["bike", "scooter"] | None = Field(
        description="Which vehicle is named, if any?"
    )
    asks: list[Literal["refund", "callback"]] = Field(description="What does the rider ask for?")
    note: str = Field(default="", description="A line for whoever picks the message up.")
