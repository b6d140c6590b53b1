"""An agent and a grader in a package of their own. Copy the folder, and change what they do."""

import json

from proctor.plugin import Agent, Assignment, Evidence, Grade, Grader, Message, Request, Settings, Stop, WorkspaceError


class OneShotOptions(Settings):
    reply_rule: str = "Reply with only a JSON object that maps each file you change to its whole new text."


class OneShot(Agent):
    """Shows the model the files at the top of the workspace, and writes what it answers."""

    Options = OneShotOptions
    options: OneShotOptions

    @property
    def starts_processes(self) -> bool:
        return False

    def describe(self) -> str:
        return "one model call, with no tools"

    async def work(self, assignment: Assignment) -> Stop:
        workspace = assignment.sandbox.workspace
        names = [entry.name for entry in await workspace.list(".") if not (entry.is_folder or entry.is_link)]
        files = {name: (await workspace.read(name) or b"").decode(errors="replace") for name in names}
        question = f"{assignment.prompt}\n\n{json.dumps(files)}\n\n{self.options.reply_rule}"
        reply = await assignment.gateway.call(Request(messages=(Message.of("user", question),)))
        try:
            for name, text in json.loads(reply.message.text).items():
                await workspace.write(name, text.encode())
        except (ValueError, AttributeError, WorkspaceError) as error:
            # An exception would make the trial an error, and a bad reply is the model's failure.
            return Stop(detail=f"the reply could not be applied: {error}")
        return Stop()


class FewFilesOptions(Settings):
    most: int = 1


class FewFiles(Grader):
    """Fails work that touches too many files."""

    Options = FewFilesOptions
    options: FewFilesOptions

    def describe(self) -> str:
        return f"changed files: at most {self.options.most}"

    async def grade(self, evidence: Evidence) -> Grade:
        paths = [change.path for change in evidence.changes]
        summary = f"changed files: {len(paths)}"
        return Grade(
            grader="few-files", passed=len(paths) <= self.options.most, summary=summary, output="\n".join(paths)
        )
