"""The task that the benchmark hands to each script, and the model that they all call."""

import json
import sys

from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI

TASK = json.loads(sys.argv[1])
TEXTS = TASK["texts"]
SYSTEM = SystemMessage(TEXTS["system"])
MODEL = ChatOpenAI(
    model=TASK["model"], api_key=TASK["key"], base_url=TASK["baseUrl"], use_responses_api=False
)
