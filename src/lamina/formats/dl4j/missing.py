"""Placeholders for Java classes that only training needs, and that nobody has supplied."""

import json
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from lamina.errors import FormatError
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject, is_java_name, short_name
from lamina.formats.dl4j.links import Inexpressible
from lamina.nn.constraints import Constraint
from lamina.nn.losses import Loss
from lamina.nn.noise import Noise
from lamina.nn.schedules import Schedule
from lamina.nn.updaters import Updater
from lamina.nn.weight_noise import WeightNoise
from lamina.parts import Part

# Old files hold short names only. These are the classes of DL4J's own add-ons.
_FULL_NAMES = {"ActorCriticLoss": "org.deeplearning4j.rl4j.network.ac.ActorCriticLoss"}


def request(classes: Iterable[str]) -> str:
    """The sentences that ask for these classes, and show how to supply them."""
    names = list(classes)
    listed = ", ".join(f"{name!r:.200}" for name in names)
    own = {name: re.sub(r"\W", "", short_name(name))[:60] for name in names}
    call = ", ".join(f"{json.dumps(name[:200])}: {part}" for name, part in own.items())
    return (
        f"Lamina does not know the Java class{'es' if names[1:] else ''} {listed}. Write the same "
        f"in Python, and pass it as lm.load(path, custom={{{call}}})."
    )


class Missing(Part, abstract=True):
    """Replaces a class that only training needs, and keeps its JSON for export."""

    reason: str
    json: str = ""

    @classmethod
    def placeholder_for(cls, source: JsonObject) -> "Missing":
        """A placeholder for an object of an unknown class."""
        source.context.missing_for_training[source.java] = None
        names = (source.context.custom.get(source.java), _FULL_NAMES.get(source.java))
        full_name = next(filter(is_java_name, names), source.java)
        return cls(request([source.java]), json.dumps(source.json | {TAG: full_name}))

    def original(self) -> Json:
        """The object as the file had it."""
        if not self.json:
            raise Inexpressible("what Lamina left out when it read the model")
        original = dict(json.loads(self.json))
        if not is_java_name(name := original[TAG]):
            supplied = json.dumps({name: f"com.example.{name}"})
            raise Inexpressible(
                f"the class {name!r:.200} without its package, which the old file left out. Give "
                f"its full name, as in lm.load(path, custom={supplied:.500})"
            )
        return original

    def refuse(self, *args: Any, **named: Any) -> NoReturn:
        """Take the place of whichever method training calls."""
        raise FormatError(f"This model predicts, but cannot be trained as it is. {self.reason}")

    def __repr__(self) -> str:
        return f"<missing {self.family}>"


class MissingLoss(Missing, Loss, named="dl4j_missing"):
    """An unknown loss."""

    forward = Missing.refuse


class MissingSchedule(Missing, Schedule, named="dl4j_missing"):
    """An unknown schedule."""

    value = Missing.refuse


class MissingUpdater(Missing, Updater, named="dl4j_missing"):
    """An unknown updater."""

    update = Missing.refuse


class MissingNoise(Missing, Noise, named="dl4j_missing"):
    """An unknown kind of dropout."""

    perturb = Missing.refuse


class MissingWeightNoise(Missing, WeightNoise, named="dl4j_missing"):
    """An unknown kind of weight noise."""

    perturb = Missing.refuse


class MissingConstraint(Missing, Constraint, named="dl4j_missing"):
    """An unknown constraint or regulariser."""

    apply = Missing.refuse
