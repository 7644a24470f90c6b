"""The options that choose a domain."""

import argparse
import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

from absint.cli import options
from absint.domains import (
    Crown,
    Domain,
    FPSound,
    FPSoundCrown,
    FPSoundInterval,
    FPSoundZonotope,
    Interval,
    Product,
    Zonotope,
)

REAL: dict[str, type[Domain]] = {"interval": Interval, "zonotope": Zonotope, "crown": Crown}
SOUND: dict[str, type[Domain]] = {
    "fp-interval": FPSoundInterval,
    "fp-zonotope": FPSoundZonotope,
    "fp-crown": FPSoundCrown,
}
NAMES = ", ".join([*SOUND, *REAL])


def add_domain_options(parser: argparse.ArgumentParser) -> Any:
    """Add the options that `chosen_domain` reads."""
    group = parser.add_argument_group("method")
    group.add_argument(
        "--domain",
        default="fp-zonotope",
        help=f"one of {NAMES}; your own, as [fp-]MODULE:CLASS; or several joined by +. Only fp- "
        "domains hold in floating point (default: %(default)s)",
    )
    group.add_argument(
        "--slope-steps", type=options.count, metavar="N", help="tune CROWN's slopes, as with 20"
    )
    group.add_argument(
        "--intermediate",
        choices=["backward", "interval"],
        help="how CROWN bounds the inner layers (default: backward)",
    )
    options.add_deployment_option(group)
    group.add_argument(
        "--working-dtype",
        choices=["float32", "float64"],
        help="what the verifier computes in (default: float32, or float64 for a float64 model)",
    )
    return group


def chosen_domain(arguments: argparse.Namespace) -> Domain:
    parts = [_named(name.strip()) for name in arguments.domain.split("+")]
    given = {key: getattr(arguments, key) for key in ("slope_steps", "intermediate")}
    if tuning := {key: value for key, value in given.items() if value is not None}:
        if not any(isinstance(x, Crown | FPSoundCrown) for x in parts):
            raise ValueError("--slope-steps and --intermediate need --domain fp-crown or crown.")
        parts = [replace(x, **tuning) if isinstance(x, Crown | FPSoundCrown) else x for x in parts]
    domain = parts[0] if len(parts) == 1 else Product(*parts)
    if arguments.working_dtype is not None:
        domain = replace(domain, working_dtype=arguments.working_dtype)
    if arguments.deployment is None:
        return domain
    if not isinstance(domain, FPSound):
        sound = "+".join("fp-" + x.strip().removeprefix("fp-") for x in arguments.domain.split("+"))
        raise ValueError(
            f"--domain {arguments.domain} works in real arithmetic and covers no deployment. "
            f"Use --domain {sound}, or leave out --deployment."
        )
    return replace(domain, deployment=arguments.deployment)


def _named(name: str) -> Domain:
    if ":" in name:
        domain = _imported(*name.removeprefix("fp-").split(":", 1))
        return FPSound(domain) if name.startswith("fp-") and not domain.covers else domain
    if (kind := (REAL | SOUND).get(name.lower())) is None:
        raise ValueError(f"Unknown --domain {name!r}. Choose from {NAMES}, or give MODULE:CLASS.")
    return kind()


def _imported(module: str, name: str) -> Domain:
    # As for `python -m`, the current folder counts. It comes last, so that it shadows nothing.
    sys.path.append("")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"Can't load the domain {module}:{name}: {error}.") from None
    finally:
        sys.path.pop()
    domain = found() if isinstance(found, type) and issubclass(found, Domain) else found
    if not isinstance(domain, Domain):
        raise ValueError(f"{module}:{name} is neither a subclass of Domain nor an instance of one.")
    return domain
