"""`resume=`: what may change when a run resumes."""

from visionkit.config.arguments import TEXT_KEYS, Arguments
from visionkit.config.checks import check_values
from visionkit.config.compose import compose, override
from visionkit.config.keys import Config, set_key
from visionkit.errors import VisionkitError
from visionkit.workflows.plan import settle_length
from visionkit.workflows.runs import Run, make_absolute

# Anything else would make it another experiment.
_RESUMABLE = (
    *("trainer.", "launcher", "hydra", "pretrained", "init", "compile", "gradient_checkpointing", "minutes", "jobs"),
    *("workers", "cache_mb", "dataset.root", "dataset.labels", "logger", "callbacks", "code"),
)
# These would make the next scores unfit to compare with the best so far.
_FIXED = ("trainer.fast_dev_run", "trainer.overfit_batches", "trainer.limit_val_batches")
_GROUPS = ("launcher", "logger", "callbacks")


def resumed_config(run: Run, changes: Arguments) -> Config:
    """The run's config with the changes. Nothing is written."""
    if fixed := [key for key in changes.keys if not key.startswith(_RESUMABLE)]:
        allowed = ", ".join(f"{key}*" if key.endswith(".") else key for key in _RESUMABLE)
        raise VisionkitError(f"{min(fixed)} cannot change when a run resumes. Only these can: {allowed}.")
    if fixed := sorted(changes.keys.intersection(_FIXED)):
        raise VisionkitError(f"{fixed[0]} cannot change when a run resumes, since validation chooses its model.")
    config = run.config
    if config["command"] != "train":
        raise VisionkitError(f"{run.dir} is the output of `{config['command']}`, not a training run.")
    began_trained, began_pretrained = bool(config["init"]), bool(config["pretrained"])
    values = {key: text for key, text in changes.values.items() if not key.lstrip("+~").startswith("hydra")}
    for group in values.keys() & _GROUPS:
        config[group] = compose("train", Arguments({group: values.pop(group)}, config_dir=changes.config_dir))[group]
    override(config, values)
    for key in changes.keys & TEXT_KEYS:
        set_key(config, key, changes.value(key))
    if bool(config["init"]) != began_trained or bool(config["pretrained"]) != began_pretrained:
        raise VisionkitError("When a run resumes, init= and pretrained= can only say where their files are now.")
    if "pretrained" in changes.keys and "pretrained" in config["model"]:
        config["model"]["pretrained"] = config["pretrained"]  # the network is built before the checkpoint is read
    if changes.keys & {"minutes", "trainer.max_epochs", "trainer.max_steps"}:
        settle_length(config, changes.keys)
    if (run.dir / "history.csv").exists() and length(config) != length(run.config):
        if "OneCycleLR" in str(config.get("scheduler")):
            raise VisionkitError(f"OneCycleLR cannot change its length. To train on, give init={run.dir}.")
        done = run.history.iloc[-1]
        for unit, key in (("epoch", "max_epochs"), ("step", "max_steps")):
            if 0 <= config["trainer"].get(key, -1) < done[unit]:
                raise VisionkitError(
                    f"{run.dir} has trained for {done[unit]:.0f} {unit}s already. Give a larger trainer.{key}=."
                )
    make_absolute(config)
    return check_values(config)


def length(config: Config) -> tuple[object, ...]:
    return config["minutes"], config["trainer"]["max_epochs"], config["trainer"].get("max_steps", -1)


def has_work(run: Run, config: Config) -> bool:
    lost_model = run.checkpoint.exists() and not (run.dir / "model.safetensors").exists()
    return not run.finished or lost_model or length(config) != length(run.config)
