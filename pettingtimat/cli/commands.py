"""What each command does with its options."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

from .. import ranks
from ..collecting.collect import RANDOM, collect
from ..loading import full_name, load
from ..policy import POLICIES, POLICY_FILE, Policy
from ..settings import CollectSettings, EvalSettings, HappoSettings, ModelSettings, OfflineSettings, PlaySettings
from ..train.evaluate import evaluate
from ..train.folder import RunFolder
from ..train.happo import HAPPO
from ..train.offline import Offline
from ..train.resuming import conflict
from ..watch import record_gif
from ..wrappers.errors import UsageError
from ..wrappers.names import make
from ..wrappers.recipe import Recipe, folder_name, refuse_stored_code
from ..wrappers.task import Task
from ..wrappers.watchdog import watching
from .arguments import names_in
from .options import CollectOptions, EvalOptions, PretrainOptions, RunOptions, TrainOptions, WatchOptions

Options = dict[str, Any]
_PADDING = ("max_allies", "max_enemies")
_LIMITS = {"steps", "minutes"}


def run_train(given: Options) -> None:
    saved = _saved(given)
    recipes, options = _recipes(given, saved), saved | given
    run = TrainOptions.of(TrainOptions.pick(options))
    with watching(HappoSettings.of(HappoSettings.pick(options)).env_timeout):  # a resumed run's own
        tasks, out = [Task.from_recipe(recipe) for recipe in recipes], run.out or _new_folder(recipes[0].name)
    policy = _policy(run, options, lambda kind, **settings: kind(tasks, **settings))
    trainer = HAPPO(policy, tasks, out=out, resume=run.resume, **HappoSettings.pick(options))
    last = trainer.learn(**_limits(run.steps, options)).metrics[-1:]
    result = ""
    if last and last[0]["eval_mean_return"] is not None:
        figures = _figures(last[0]["eval_mean_return"], last[0]["eval_win_rate"])
        result = f"; {figures} in {last[0]['eval_episodes']:.0f} evaluation episodes"
    _report(f"{trainer.run.title}: {trainer.run.step:,} steps in {trainer.run.seconds:.0f} s{result}. Saved in {out}")


def run_pretrain(given: Options) -> None:
    options = _saved(given) | given
    run, files = PretrainOptions.of(PretrainOptions.pick(options)), options.get("files")
    if not files:
        raise UsageError("name the files of episodes, as in: pettingtimat pretrain 3m.h5")
    policy = _policy(run, options, lambda kind, **chosen: kind.for_datasets(files, map=options.get("map"), **chosen))
    out = run.out or _new_folder(Path(files[0]).stem)
    trainer = Offline(policy, files, out=out, resume=run.resume, **OfflineSettings.pick(options))
    held_out = trainer.learn(**_limits(run.steps, options)).measure()
    result = f"held-out loss {held_out['held_out_loss']:.3f}" if held_out else "no episodes held out"
    if (accuracy := held_out.get("held_out_accuracy")) is not None:
        result = f"held-out accuracy {accuracy:.1%}"
    _report(f"{trainer.run.step:,} gradient steps in {trainer.run.seconds:.0f} s; {result}. Saved in {out}")


def run_collect(options: Options) -> None:
    chosen = CollectOptions.of(CollectOptions.pick(options))
    if chosen.out is None:
        raise UsageError("name the dataset's file, as in --out 3m.h5")
    policy = None if options["policy"] == RANDOM else load(options["policy"])
    recipe = _recipe(options, policy.recipe if policy else None)
    task, settings = Task.from_recipe(recipe), CollectSettings.pick(options)
    result = collect(policy or RANDOM, task, out=chosen.out, resume=chosen.resume, **settings)
    figures = _figures(result.mean_return, result.win_rate)
    print(f"{recipe}: {result.episodes:,} episodes of {result.player}; {figures}. Saved in {result.path}")


def run_eval(options: Options) -> None:
    policy = load(options["policy"])
    recipe = _recipe(options, policy.recipe)
    result = evaluate(policy, Task.from_recipe(recipe), **EvalSettings.pick(options))
    if EvalOptions.of(EvalOptions.pick(options)).json:
        print(json.dumps(asdict(result)))
    else:
        figures, mode = _figures(result.mean_return, result.win_rate), _mode(result.deterministic)
        if len(result.team_returns) > 1:
            figures += f" ({', '.join(f'{team}: {value:.2f}' for team, value in result.team_returns.items())})"
        limit = EvalSettings.of(EvalSettings.pick(options)).max_steps
        cut_off = f"; {result.cut_off} cut off at {limit:,} steps" if result.cut_off else ""
        print(f"{recipe}: {figures}, length {result.mean_length:.1f} over {result.episodes} episodes, {mode}{cut_off}")


def run_watch(options: Options) -> None:
    policy, watch = load(options["policy"]), WatchOptions.of(WatchOptions.pick(options))
    recipe, play = _recipe(options, policy.recipe), PlaySettings.of(PlaySettings.pick(options))
    try:
        env = make(recipe.name, **{**recipe.args, "render_mode": "rgb_array"})
    except UsageError as error:
        if "render_mode" not in str(error.__cause__):
            raise
        raise UsageError(f"{recipe.name} can't be drawn: it needs a render_mode argument, and render()") from error
    steps = record_gif(policy, env, Path(watch.gif), play, watch.max_steps)
    print(f"{recipe}: drew {steps} steps, {_mode(play.deterministic)}, in {watch.gif}")


def _saved(given: Options) -> Options:
    """The settings of the run that is being resumed, if there is one. A limit that is given replaces both of its."""
    if not given.get("resume"):
        return {}
    if "out" not in given:
        raise UsageError("--resume needs --out, the folder of the run")
    saved = ranks.from_first(lambda: _saved_settings(RunFolder(Path(given["out"]), resume=True), given.get("init")))
    return {name: value for name, value in saved.items() if name not in _LIMITS or _LIMITS.isdisjoint(given)}


def _saved_settings(folder: RunFolder, init: str | None) -> Options:
    saved = folder.saved_settings
    if saved and init is not None and saved.get("init") != full_name(init):
        raise conflict(folder, f"began from {saved.get('init', 'scratch')}, not from {init}")
    return saved


def _limits(usual_steps: int, options: Options) -> Options:
    return {name: options[name] for name in _LIMITS if name in options} or {"steps": usual_steps}


def _recipes(given: Options, saved: Options) -> list[Recipe]:
    """The environments that the user names, or else those of the resumed run."""
    known = [Recipe.parse(name, saved.get("env_arg", [])) for name in names_in(saved, "env")]
    if names := names_in(given, "env"):
        return [_recipe(given | {"env": name}, each) for name, each in zip_longest(names, known[: len(names)])]
    return [_recipe(given, each) for each in known] or [_recipe(given, None)]


def _recipe(given: Options, known: Recipe | None) -> Recipe:
    """The environment that the user names, with the `known` one's arguments where they apply."""
    name = given.get("env") or None
    if name is None:
        if known is None:
            raise UsageError("name an environment, such as smacsim/3m or mpe/simple_spread-v4")
        refuse_stored_code(known.name)
        name = known.name
    inherited = {}
    if known and known.name.lower() == name.lower():
        inherited = known.args
    elif known and known.is_smac and Recipe(name, {}).is_smac:
        inherited = {key: value for key, value in known.args.items() if key not in _PADDING}
    return Recipe(name, inherited | Recipe.parse(name, given.get("env_arg", [])).args)


def _policy(run: RunOptions, options: Options, build: Callable[..., Policy]) -> Policy:
    wanted = ModelSettings.pick(options)
    stored = ranks.from_first(lambda: _stored_policy(run, options))
    kind = POLICIES[run.algo] if stored is None else type(stored)
    if foreign := wanted.keys() - kind.settings_class.names():
        raise UsageError(f"{min(foreign)} is a setting of TIMAT, and {kind.__name__} has none: leave it out")
    return build(kind, seed=int(options.get("seed", HappoSettings.seed)), **wanted) if stored is None else stored


def _stored_policy(run: RunOptions, options: Options) -> Policy | None:
    resumed = run.resume and run.out and Path(run.out, POLICY_FILE).expanduser().is_file()
    source = run.out if resumed else run.init
    if source is None:
        return None
    policy = load(source)
    if options.get("algo", policy.algo) != policy.algo:
        raise UsageError(f"{source} holds a {policy.algo} policy, which can't become {run.algo}: leave --algo out")
    policy.adjust(options)
    return policy


def _report(text: str) -> None:
    if ranks.rank() == 0:
        print(text)


def _new_folder(name: str) -> str:
    return f"runs/{folder_name(name)}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def _figures(mean_return: float | None, win_rate: float | None) -> str:
    return ("" if win_rate is None else f"win rate {win_rate:.1%}, ") + f"return {mean_return:.2f}"


def _mode(deterministic: bool) -> str:
    return "greedy" if deterministic else "sampled"
