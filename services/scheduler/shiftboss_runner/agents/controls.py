"""Sets the mode and the model of one conversation, in whichever way its agent offers."""

from collections.abc import Awaitable, Callable
from typing import Any

from acp import RequestError

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import one_line, suggestion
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
        self.model = ""

    def take(self, message: object) -> None:
        """Record the modes, options and model named in a response or an update."""
        # An update of the config options repeats them, and must not hide the `modes` field.
        if not self._modes.ids:
            self._modes = Modes.in_message(message) or self._modes
        match message:
            case {"models": {"currentModelId": str(model), "availableModels": list(models)}}:
                self._model_ids = list(values_of(models, "modelId"))
                self._note(model)
        match message:
            case {"configOptions": list(options)}:
                self._options = {str(o.get("id")): o for o in options if isinstance(o, dict)}
                self._note(self._model_option.get("currentValue"))
            case {"_meta": {"_claude/model": model}}:
                self._note(model)
            case {"_meta": {"quota": {"model_usage": [*_, {"model": model}]}}} if not self.model:
                self._note(model)

    async def set_model(self, model: str) -> None:
        option = self._model_option
        self._note(model)
        if option:
            error = await self._try("set_config_option", configId=option["id"], value=model)
        else:
            error = await self._try("set_model", modelId=model)
        if error:
            offered = list(values_of(option.get("options"), "value")) or self._model_ids
            self.model = ""
            way_out = suggestion(model, offered) if offered else "leave out --model."
            raise FailedPrecondition(
                f'{self.profile.name} does not offer the model "{one_line(model, 100)}";'
                f" {one_line(way_out, 1000)}"
            )

    async def set_mode(self, level: Level, *, planning: bool) -> str:
        """Set the agent's mode and return it. Raise if the agent could exceed the access level."""
        profile, wanted = self.profile, "--plan-only" if planning else f"--access {level}"
        # Codex goes on planning in a conversation that it loads, until told otherwise.
        if profile.plan_option in self._options:
            value = "plan" if planning else "default"
            if why := await self._try(
                "set_config_option", configId=profile.plan_option, value=value
            ):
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
            elif not (why := await self._try("set_mode", modeId=mode)):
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
        if offered.option_id:
            why = await self._try("set_config_option", configId=offered.option_id, value=mode)
        else:
            why = await self._try("set_mode", modeId=mode)
        if why:
            raise self._cannot(wanted, mode, why)

    def _cannot(self, wanted: str, mode: str, why: str) -> FailedPrecondition:
        return FailedPrecondition(
            f'{self.profile.name} could not be put in its mode "{mode}" ({why}), which {wanted}'
            " needs; update the agent, or use another."
        )

    @property
    def _model_option(self) -> dict[str, Any]:
        found = (o for o in self._options.values() if "id" in o and o.get("category") == "model")
        return self._options.get("model") or next(found, {})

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
