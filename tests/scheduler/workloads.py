"""Synthetic traces, and textbook schedulers that share no code with the product."""

import math
import random

from agents.scheduler.trace import Trace, TracedJob

LIMITS = (300, 900, 1800, 3600, 7200, 14400, 28800, 43200, 86400)


def synthetic(seed, count, cpus=64, users=30, load=0.75):
    """Log-normal run times by user, sizes in powers of two, padded limits and a few busy users."""
    draw = random.Random(seed)
    habits = [draw.gauss(6.5, 1.6) for _ in range(users)]
    rows, clock = [], 0.0
    for user in draw.choices(range(users), [1 / (at + 1) for at in range(users)], k=count):
        clock += draw.expovariate(1)
        run = min(86400, math.ceil(draw.lognormvariate(habits[user], 1.4)))
        size = min(cpus, 2 ** int(draw.random() ** 1.5 * (math.log2(cpus) + 0.6)))
        padded = run * draw.uniform(1, 6)
        rows.append((clock, run, size, next((t for t in LIMITS if t >= padded), 86400), str(user)))
    scale = sum(row[1] * row[2] for row in rows) / (cpus * load * clock)
    return Trace([TracedJob(int(row[0] * scale), *row[1:]) for row in rows], cpus, 0)


def textbook(trace, backfill):
    """Start times under first come, first served, with or without EASY backfill."""
    jobs, starts = trace.jobs, {}
    arrivals, queue, running, now = list(range(len(jobs)))[::-1], [], [], 0
    while len(starts) < len(jobs):
        moments = [starts[at] + jobs[at].run_time for at in running]
        now = min(moments + [jobs[at].submitted_at for at in arrivals[-1:]])
        running = [at for at in running if starts[at] + jobs[at].run_time > now]
        while arrivals and jobs[arrivals[-1]].submitted_at <= now:
            queue.append(arrivals.pop())
        free = trace.cpus - sum(jobs[at].cpus for at in running)
        shadow = spare = None
        for at in list(queue):
            job = jobs[at]
            if shadow is None and job.cpus > free:
                if not backfill:
                    break
                ends = [(starts[r] + jobs[r].time_limit, jobs[r].cpus) for r in running]
                then = {t: free + sum(n for end, n in ends if end <= t) for t, _ in ends}
                shadow = min(t for t in then if then[t] >= job.cpus)
                spare = then[shadow] - job.cpus
            if job.cpus > free:
                continue
            if shadow is not None and now + job.time_limit > shadow:
                if job.cpus > spare:
                    continue
                spare -= job.cpus
            starts[at] = now
            free -= job.cpus
            running.append(at)
            queue.remove(at)
    return [starts[at] for at in range(len(jobs))]
