"""Sets the mode, the model and the effort of a conversation, in the way that its agent offers."""

from collections.abc import Awaitable, Callable
from typing import Any

from acp import RequestError

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import listing, one_line, suggestion
from shiftboss_runner.agents import modes
from shiftboss_runner.agents.failures import AUTH_REQUIRED
from shiftboss_runner.agents.modes import Modes, values_of
from shiftboss_runner.host.profiles import Level, Profile

_MAX_MODEL_CHARACTERS = 200
_NO_MODELS = ("default", "auto", "<synthetic>")


class Controls:
    def __init__(self, profile: Profile, call: Callable[..., Awaitable[Any]]) -> None:
        self.profile = profile
        self._call = call
        self._options: dict[str, dict[str, Any]] = {}
        self._model_ids: list[str] = []
        self._modes = Modes()
        self._announced_mode = ""
        self._selected = ""  # The model, by the name that sets it.
        self.model = ""
        self.own_model = ""  # The one that was selected before `set_model`.

    def take(self, message: object) -> None:
        """Record the modes, options and model named in a response or an update."""
        # An update of the config options repeats them, and must not hide the `modes` field.
        if not self._modes.ids:
            self._modes = Modes.in_message(message) or self._modes
        match message:
            case {"models": {"currentModelId": str(model), "availableModels": list(models)}}:
                self._model_ids = list(values_of(models, "modelId"))
                self._selected = model
                self._note(model)
            case {"sessionUpdate": "current_mode_update", "currentModeId": str(mode)}:
                self._announced_mode = mode
        match message:
            case {"configOptions": list(options)}:
                self._options = {str(o.get("id")): o for o in options if isinstance(o, dict)}
                if isinstance(current := self._option("model").get("currentValue"), str):
                    self._selected = current
                    self._note(current)
            case {"_meta": {"_claude/model": model}}:
                self._note(model)
            case {"_meta": {"quota": {"model_usage": [*_, {"model": model}]}}} if not self.model:
                self._note(model)

    async def set_model(self, model: str) -> None:
        """Select a model, or with "" the agent's own."""
        if not model:
            # A conversation keeps its model, also when it is loaded, so the planner's would stay.
            if self.own_model not in ("", self._selected):
                await self._select(self.own_model)
            return
        self.own_model = self.own_model or self._selected
        if await self._select(model):
            offered = _values(self._option("model")) or self._model_ids
            self.model = ""
            way_out = suggestion(model, offered) if offered else "leave out --model."
            raise FailedPrecondition(
                f'{self.profile.name} does not offer the model "{one_line(model, 100)}";'
                f" {one_line(way_out, 1000)}"
            )

    async def set_effort(self, effort: str) -> None:
        """Set the effort. Its levels depend on the model, so that is to be set first."""
        option = self._option("thought_level")
        who = f"{self.profile.name} with {self.model}" if self.model else self.profile.name
        if not (levels := _values(option)):
            raise FailedPrecondition(
                f"{who} has no levels of effort; leave out --effort, or use another model or agent."
            )
        if effort not in levels:
            raise FailedPrecondition(
                f'{who} has no effort "{one_line(effort, 100)}"; use'
                f" {one_line(listing(levels, 'or'), 1000)}."
            )
        if why := await self._set_option(option["id"], effort):
            raise FailedPrecondition(
                f'{who} did not take the effort "{effort}" ({why}); leave out --effort.'
            )

    async def set_mode(self, level: Level, *, planning: bool) -> str:
        """Set the agent's mode and return it. Raise if the agent could exceed the access level."""
        profile, wanted = self.profile, "--plan-only" if planning else f"--access {level}"
        # Codex goes on planning in a conversation that it loads, until told otherwise.
        if profile.plan_option in self._options:
            value = "plan" if planning else "default"
            if why := await self._set_option(profile.plan_option, value):
                raise self._cannot(wanted, value, why)
        must_ask = planning or level != "full"
        if not profile.modes:
            if must_ask and self._modes.ids:
                await self._make_unknown_agent_ask(wanted, planning=planning)
            return ""
        choices, why = profile.modes_for(level, planning=planning), ""
        for mode in choices:
            if self._modes.ids and mode not in self._modes.ids:  # Some agents accept any mode name.
                why = "it offers no such mode"
            elif not (why := await self._enter(mode)):
                return mode
        # A different program configured under a built-in agent's name may have no modes. It is
        # allowed to run, and is expected to ask for permission by itself.
        if must_ask and (profile.package or profile.identified or self._modes.ids):
            raise self._cannot(wanted, choices[0], why)
        return ""

    async def _make_unknown_agent_ask(self, wanted: str, *, planning: bool) -> None:
        name, offered = self.profile.name, self._modes
        if not (mode := offered.asking_mode()):
            if self.profile.runs_unasked and not planning:  # The sandbox holds it in any mode.
                return
            raise FailedPrecondition(
                f"{name} cannot be held to {wanted}, since {offered.why_unknown()}; use --access"
                f" full with no --plan-only or, {modes.way_out(name)}."
            )
        if why := await self._enter(mode):
            raise self._cannot(wanted, mode, why)

    async def _enter(self, mode: str) -> str:
        """Set a mode. Return why the agent is not in it, or ""."""
        if mode in _values(option := self._option("mode")):
            return await self._set_option(option["id"], mode)
        self._announced_mode = ""
        why = await self._try("set_mode", modeId=mode)  # The protocol is retiring this method.
        return why or _unless_same(self._announced_mode or mode, mode)

    async def _set_option(self, id: str, value: str) -> str:
        """Set a config option. Return why it does not have that value, or ""."""
        self._options[id]["currentValue"] = value  # For an agent that answers with no options.
        why = await self._try("set_config_option", configId=id, value=value)
        return why or _unless_same(self._options.get(id, {}).get("currentValue"), value)

    async def _select(self, model: str) -> str:
        """Set a model. The answer is not compared, since agents resolve aliases."""
        self._selected = model
        self._note(model)
        if option := self._option("model"):
            return await self._try("set_config_option", configId=option["id"], value=model)
        return await self._try("set_model", modelId=model)

    def _cannot(self, wanted: str, mode: str, why: str) -> FailedPrecondition:
        return FailedPrecondition(
            f'{self.profile.name} could not be put in its mode "{mode}" ({why}), which {wanted}'
            " needs; update the agent, or use another."
        )

    def _option(self, category: str) -> dict[str, Any]:
        found = (o for o in self._options.values() if "id" in o and o.get("category") == category)
        return self._options.get(category) or next(found, {})

    def _note(self, model: object) -> None:
        if isinstance(model, str) and model not in _NO_MODELS:
            self.model = one_line(model, _MAX_MODEL_CHARACTERS)

    async def _try(self, method: str, **params: object) -> str:
        """Call a session method. Return the agent's reason for refusing, or "" on success."""
        try:
            self.take(await self._call(f"session/{method}", **params))
        except RequestError as error:
            if error.code == AUTH_REQUIRED:
                raise
            return one_line(str(error), 200).rstrip(".") or "it gave no reason"
        return ""


def _values(option: dict[str, Any]) -> list[str]:
    return list(values_of(option.get("options"), "value"))


def _unless_same(reported: object, wanted: str) -> str:
    return "" if reported == wanted else f'it reports "{one_line(str(reported), 100)}"'
