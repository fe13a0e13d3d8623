"""Measures an operation as src/meter.rs does, and prints the figures."""

import asyncio
import json
import time

from task import TASK, TEXTS


def check_answer(state):
    answer = state["messages"][-1].content
    if answer != TEXTS["answer"]:
        raise ValueError(f"wrong answer: {answer[:200]}")


async def drive(operation, callers, seconds):
    deadline = time.perf_counter() + seconds

    async def caller(number):
        done = 0
        while not done or time.perf_counter() < deadline:
            await operation(number)
            done += 1
        return done

    return sum(await asyncio.gather(*map(caller, range(callers))))


async def repeat(operation, warm_callers):
    await drive(operation, warm_callers, TASK["seconds"] / 4)
    cpu, wall = time.process_time(), time.perf_counter()
    done = await drive(operation, TASK["callers"], TASK["seconds"])
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(json.dumps({"cpu": cpu * 1e6 / done, "rate": done / wall}))
