"""Decide every instance of a VNN-COMP list, and resume if it was stopped."""

import argparse
from collections import Counter, defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

from absint import Answer
from absint.batching.journal import Record, opened_journal
from absint.cli import options
from absint.cli.cache import choose_cache
from absint.cli.exit_codes import ExitCode
from absint.cli.instance import Job, drafts, failure
from absint.cli.status import progress_bar
from absint.cli.worker import Worker, WorkerDied
from absint.frontends.instances import read_instances
from absint.verification.decision import DEFAULT_TIMEOUT

VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "instances", type=Path, metavar="INSTANCES", help="rows of: model, property, timeout"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("results.jsonl"),
        metavar="FILE",
        help="where results go as they come, and are resumed from (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout", type=options.positive, metavar="S", help="in place of each instance's own"
    )
    options.add_deployment_option(parser)
    parser.add_argument(
        "--prepare", action="store_true", help="compile whole, before an instance's time starts"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> ExitCode:
    instances, counts = read_instances(arguments.instances), Counter[str]()
    options.check_output(arguments.output, arguments.instances)
    vetoed = False
    header = {"format": "absint.suite", "version": VERSION}
    with (
        opened_journal(arguments.output, header) as journal,
        progress_bar(quiet=arguments.quiet, total=len(instances), unit="instances") as bar,
        closing(Worker(drafts, partial(choose_cache, arguments.no_cache))) as worker,
    ):
        finished = defaultdict(list)
        for record in journal.records:
            if record.get("answer") in [*Answer] and isinstance(
                asked := record.get("instance"), dict
            ):
                finished[str(asked.get("model")), str(asked.get("property"))].append(record)
        for instance in instances:
            job = Job(
                instance=instance,
                folder=arguments.instances.parent,
                timeout=arguments.timeout or instance.timeout or DEFAULT_TIMEOUT,
                deployment=arguments.deployment or "default",
                prepare=arguments.prepare,
                finished=finished[instance.model, instance.property],
            )
            # A program that calls `main` may have started JAX already, and then can't be forked.
            record = _decide(job, worker if arguments.owns_process else None)
            if not (is_reused := record in job.finished):
                journal.add(record)
            counts[record["answer"]] += 1
            vetoed |= "vetoed" in record
            said = _remarks(record) if "seconds" in record else record["reason"]
            said += " (from an earlier run)" * is_reused
            bar.write(f"{record['answer']:<8}{instance.model}  {instance.property}  {said}")
            bar.update()
    summary = ", ".join(f"{counts[answer]} {answer}" for answer in (*Answer, "error"))
    print(f"{summary}. The results are in {arguments.output}.")
    if vetoed:
        return ExitCode.VETOED
    return ExitCode.FELL_SHORT if counts["error"] else ExitCode.FINISHED


def _remarks(record: Record) -> str:
    runtimes = ", ".join(map(str, record.get("runtimes", ()))) or "no runtime"
    return f"{record['seconds']:7.1f} s  checked against {runtimes}"


def _decide(job: Job, worker: Worker | None) -> Record:
    if worker is None:
        *_, last = drafts(job)
        return dict(last.result)
    try:
        return dict(worker.run(job))
    except WorkerDied as error:
        reason, draft = error.args
        paths = {"model": job.instance.model, "property": job.instance.property}
        return failure(draft["instance"] if draft else paths, reason)
