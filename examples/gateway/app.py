"""An application that routes each line of a file. Usage: python app.py BASE_URL FILE"""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel


class Route(BaseModel):
    team: Literal["rides", "payments", "repairs", "account"]


def main() -> None:
    client = OpenAI(base_url=sys.argv[1], api_key=os.environ.get("OPENAI_API_KEY", "none"))
    system = {"role": "system", "content": Path(__file__).with_name("system.txt").read_text()}
    ways = Counter()
    for message in Path(sys.argv[2]).read_text("utf-8").splitlines():
        reply = client.chat.completions.with_raw_response.parse(
            model="router",
            messages=[system, {"role": "user", "content": message}],
            response_format=Route,
        )
        assert reply.parse().choices[0].message.parsed
        reason = reply.headers.get("X-Bench-Fallback-Reason")
        ways[f"forwarded ({reason})" if reason else "answered locally"] += 1
    print(*(f"{count} {way}" for way, count in ways.most_common()), sep=", ")


if __name__ == "__main__":
    main()
