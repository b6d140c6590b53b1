"""Reading NatureBench's task packages into tasks and their scoring."""

import os
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, JsonValue, ValidationInfo, field_validator

from proctor.core.errors import BadInput
from proctor.core.scored import VARIABLES, Mode, ScoredMetadata
from proctor.core.task import Environment, GraderSpec, Step, Task
from proctor.core.text import storable
from proctor.core.trees import Tree, is_clutter
from proctor.core.userfiles import plain_name, read_text, unknown
from proctor.core.values import Duration, Settings, Texts, UserPath
from proctor.scored import policy
from proctor.scored.targets import read_targets
from proctor.scored.task import Scoring, SubmissionLimits
from proctor.suites.base import Wants, wants_all
from proctor.suites.filters import TaskFilter
from proctor.suites.naturebench import listings
from proctor.suites.naturebench.data import ARCHIVES, large_tree, problem_folder

TIMEOUT = 14_400
_DOCUMENTS = ("README.md", "data_description.md")
_UNATTENDED = dict.fromkeys(("NVIDIA_DISABLE_REQUIRE", "NONINTERACTIVE", "CI"), "1")


class EvaluatorOptions(Settings):
    python: str | None = None
    """The Python that runs the evaluator."""
    image: str | None = None
    """A container image in which the evaluator runs."""


class PackageOptions(Settings):
    task_set: str | None = None
    """A file of task ids, or the name of one in a `task-set` folder at or above the suite."""
    tasks: Texts = Field(default=(), min_length=1)
    """Read only the packages with these ids or globs. The others may be broken, and are not unpacked."""
    exclude: Texts = ()
    """Leave the packages with these ids or globs unread."""
    mode: Mode = "base"
    """`reproduce` gives the agent the paper, and asks for its method."""
    dockerfile_name: str = "Dockerfile.v3"
    """The name of each package's Dockerfile."""
    evaluator_python: str | None = None
    """The Python that runs the evaluators. By default the system's `python3`."""
    evaluator_image: str | None = None
    """A container image in which the evaluators run."""
    evaluators: dict[str, EvaluatorOptions] = {}
    """For a glob of tasks, a table with the `python` or `image` of their evaluators. The first match counts."""
    evaluator_timeout: Duration = 3600
    """The time limit for one evaluation."""
    max_submissions: int | None = Field(default=None, ge=1)
    """The most scores that the agent may ask for."""
    max_failures_in_a_row: int | None = Field(default=None, ge=1)
    """Stop the agent after this many failed evaluations in a row."""
    max_paused: Duration | None = None
    """After this much evaluation, the agent's clock runs during evaluations. By default the longer timeout."""
    skip_judge: bool = False
    """Let the score alone decide. The result is labelled unjudged."""
    judge_model: str | None = None
    """The model that judges the work. By default `$JUDGE_MODEL`, or else the `judge` grader's."""
    judge: dict[str, JsonValue] = {}
    """Further keys of the `judge` grader, such as `price`."""
    case_metadata: UserPath | None = None
    """The table of the tasks' domains. By default a `case_metadata.csv` at or above the suite."""
    source_papers: UserPath | None = None
    """The papers for the judge. By default a `judge_source_papers.jsonl` at or above the suite."""
    checkout: UserPath | None = None
    """A further folder at or above which those two files and the task sets are looked for."""

    @field_validator("task_set", mode="before")
    @classmethod
    def _is_one(cls, given: object) -> object:
        """Accept a list of one task set, since the flag can be repeated and so gives a list."""
        if isinstance(given, list) and len(given) != 1:
            raise ValueError("scored tasks take one task set. Join the files into one.")
        return given[0] if isinstance(given, list) else given

    @field_validator("task_set")
    @classmethod
    def _anchored(cls, name: str | None, info: ValidationInfo) -> str | None:
        base: Path = (info.context or {}).get("base") or Path.cwd()
        return str(path.resolve()) if name and (path := base / Path(name).expanduser()).is_file() else name


class _NoTargets(BadInput):
    """A package's metadata.json gives nothing to score against."""


class Package(NamedTuple):
    task: Task
    """The task without its scoring, its image and its mounts, which are all built from `scoring`."""
    scoring: Scoring | None
    """How the task is scored, or None for a package that is unusable or was not read."""


def holds_packages(root: Path) -> bool:
    return root.is_dir() and any(map(_is_package, _folders(root).values()))


def read_packages(
    root: Path, options: PackageOptions, wants: Wants = wants_all, held: Collection[str] = ()
) -> list[Package]:
    """Read the packages of a data root, of its tasks folder, or of one package's folder.

    The task of a package that is broken or missing has a `problem`.
    """
    folders = _folders(root)
    places = [root, *filter(None, [options.checkout])]
    listed = _listed(places, folders, options.task_set)
    unread = [Task(id=name, steps=()) for name in dict.fromkeys([*listed, *sorted(held)])]
    wanted = TaskFilter.model_validate(options.model_dump(include={"tasks", "exclude"}, exclude_defaults=True))
    table = options.case_metadata or _nearby(places, "case_metadata.csv", "submit-results/case_metadata.csv")
    listing = options.source_papers or _nearby(places, "judge_source_papers.jsonl")
    domains, papers = listings.domains(table) if table else {}, listings.papers(listing) if listing else {}

    def read(task: Task) -> Package:
        labels = ScoredMetadata(mode=options.mode, domain=domains.get(task.id))
        try:
            if task.id not in folders:
                raise BadInput(f"{root}: has no package for {task.id!r}, which the task set lists. Fetch that package.")
            return read_package(folders[task.id], options, labels.domain, papers.get(task.id))
        except (BadInput, OSError) as error:
            labels = labels.model_copy(update={"lacks_targets": isinstance(error, _NoTargets)})
            return Package(unusable(task.model_copy(update={"metadata": labels.model_dump()}), error), None)

    return [read(task) if wants(task) else Package(task, None) for task in wanted.apply(unread)]


def unusable(task: Task, cause: Exception) -> Task:
    """Return a task that cannot run, and that still counts in the denominator of each rate."""
    step = Step(prompt="", graders=(GraderSpec.model_validate({"type": "best_score"}),))
    return Task(id=task.id, steps=(step,), metadata=task.metadata, problem=storable(str(cause)))


def read_package(folder: Path, options: PackageOptions, domain: str | None = None, paper: str | None = None) -> Package:
    name = plain_name(folder.name)
    try:
        targets, warnings = read_targets(folder / "metadata.json")
    except BadInput as error:
        raise _NoTargets(str(error)) from None
    documents = {document: read_text(folder / "problem" / document) for document in _DOCUMENTS}
    if not (script := folder / "evaluation" / "evaluator.py").is_file():
        raise BadInput(f"{script}: no such file. Fetch the package again.")
    evaluator = next(
        (found for glob, found in options.evaluators.items() if fnmatchcase(name, glob)), EvaluatorOptions()
    )
    has_dockerfile = (folder / "environment" / options.dockerfile_name).is_file()
    if not has_dockerfile and (other := next((folder / "environment").glob("Dockerfile*"), None)):
        raise BadInput(f"{other.parent}: has no {options.dockerfile_name}. Set dockerfile_name to {other.name}.")
    scoring = Scoring(
        targets=targets,
        problem=_problem(folder / "problem"),
        evaluation=large_tree(script.parent),
        interpreter=evaluator.python or options.evaluator_python,
        image=evaluator.image or options.evaluator_image,
        evaluator_timeout=options.evaluator_timeout,
        mode=options.mode,
        paper=_paper(folder) if options.mode == "reproduce" else {},
        caps=SubmissionLimits(
            submissions=options.max_submissions,
            failures_in_a_row=options.max_failures_in_a_row,
            paused_seconds=options.max_paused,
        ),
        environment=large_tree(folder / "environment") if has_dockerfile else None,
        dockerfile=options.dockerfile_name if has_dockerfile else None,
        warnings=tuple(f"{name}: {warning}." for warning in warnings),
    )
    graders = _graders(options, ({"The paper that the task comes from": paper} if paper else {}) | documents)
    task = Task(
        id=name,
        steps=(Step(prompt=policy.task_prompt(scoring), graders=graders, timeout=TIMEOUT),),
        environment=Environment(variables=VARIABLES | _UNATTENDED),
        metadata=ScoredMetadata(mode=options.mode, domain=domain).model_dump(),
    )
    return Package(task, scoring)


def with_provider(model: str) -> str:
    """Return a model's name as provider/name. A bare name gets the provider that NatureBench's judge would use."""
    return model if "/" in model else f"{'openai' if model.startswith('gpt-') else 'anthropic'}/{model}"


def _graders(options: PackageOptions, documents: dict[str, str]) -> tuple[GraderSpec, ...]:
    best = GraderSpec.model_validate({"type": "best_score", "judged": not options.skip_judge})
    if options.skip_judge:
        return (best,)
    judge = {"rubric": policy.rubric(options.mode), "documents": documents, "scored": True} | options.judge
    if model := str(options.judge_model or options.judge.get("model") or os.environ.get("JUDGE_MODEL", "")).strip():
        judge["model"] = with_provider(model)
    return best, GraderSpec.model_validate(judge | {"type": "judge"})


def _problem(problem: Path) -> Tree:
    folder = problem_folder(problem)
    if not (folder / "data").is_dir():
        raise BadInput(f"{problem}: has neither data/ nor {ARCHIVES}/*.tar.gz. Fetch the package again.")
    return large_tree(folder)


def _paper(folder: Path) -> dict[str, Tree]:
    pdf = min((path for path in folder.glob("*.pdf") if not is_clutter(path.name)), default=None)
    sources = {"/task/paper.pdf": pdf, "/task/paper.md": folder / "preprocessed" / "text.md"}
    paper = {place: large_tree(path) for place, path in sources.items() if path and path.is_file()}
    if not paper:
        raise BadInput(f"{folder}: has no paper to reproduce. Add it as a PDF, or as preprocessed/text.md.")
    return paper


def _is_package(folder: Path) -> bool:
    return (folder / "problem").is_dir() and ((folder / "evaluation").is_dir() or (folder / "metadata.json").is_file())


def _folders(root: Path) -> dict[str, Path]:
    """Return each package's folder by its id. Incomplete packages are included, so that they get reported."""
    root = root.resolve()
    if _is_package(root):
        return {plain_name(root.name): root}
    inside = sorted((root / "tasks" if (root / "tasks").is_dir() else root).iterdir())
    parts = ("problem", "evaluation", "metadata.json")
    return {plain_name(path.name): path for path in inside if any((path / part).exists() for part in parts)}


def _listed(places: Sequence[Path], folders: dict[str, Path], task_set: str | None) -> list[str]:
    root = places[0]
    if not folders:
        raise BadInput(f"{root}: holds no package, which is a folder with problem/, evaluation/ and metadata.json.")
    if task_set is None:
        return list(folders)
    names = (f"{place}{task_set}{suffix}" for place in ("task-set/", "") for suffix in (".txt", ""))
    if (path := _nearby(places, *names)) is None:
        if task_set == "all":
            return list(folders)
        raise BadInput(
            f"task_set: {task_set!r} is neither a file nor a set in a task-set folder near {root}. Give its path."
        )
    ids = listings.task_set(path)
    absent = [name for name in ids if name not in folders]
    # A name becomes a folder in an export.
    if wrong := absent if absent == ids else [name for name in absent if not re.fullmatch(r"\w[\w.-]*", name)]:
        raise BadInput(
            f"{path}: {unknown('task', wrong[0], folders)} Fetch the task set's packages, or correct the id."
        )
    return ids


def _nearby(places: Sequence[Path], *names: str) -> Path | None:
    """Return the first file of one of these names in or above these places, or None.

    It looks four levels up, as NatureBench keeps its packages three levels below its checkout.
    """
    folders = (folder for place in map(Path.resolve, places) for folder in (place, *place.parents[:4]))
    return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)
