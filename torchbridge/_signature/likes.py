"""Works out, from each spec's `like`, which parameters decide its dtype, shape and order."""

import re

from .parameters import Parameters

Models = dict[str, list[str]]


class Likes:
    def __init__(self, declared: Parameters) -> None:
        self.declared, self.specs = declared, declared.specs
        self.named = {name: self._alternatives(name) for name in self.specs}
        arrays = {
            name: [one for one in self.named[name] if one in self.specs] for name in self.specs
        }
        self.dtype = self._follow("dtype", self.named)
        self.shape = self._follow("shape", arrays)
        self.choices = {name: spec.dtype for name, spec in self.specs.items()}
        for name, models in self.dtype.items():
            if len(models) == 1 and models[0] in self.specs and self.specs[models[0]].allocate:
                # That output may not exist yet, so take its own rule.
                self.choices[name], self.dtype[name] = (
                    self.choices[models[0]],
                    self.dtype[models[0]],
                )
        self.order = {
            name: arrays[name] if spec.contiguous == "like" else []
            for name, spec in self.specs.items()
        }
        for name, spec in self.specs.items():
            if spec.contiguous == "like" and not arrays[name]:
                raise ValueError(f"{name}: contiguous='like' needs like= to name an array")
            if spec.copy and any(self.specs[model].allocate for model in self.order[name]):
                raise ValueError(f"{name}: a copy cannot take its order from an output")
            if any(isinstance(self.specs[model].allocate, str) for model in self.order[name]):
                raise ValueError(
                    f"{name}: an output on request cannot give another array its order"
                )
        self.depth = self._depths()

    def _alternatives(self, name: str) -> list[str]:
        like, scalars = self.specs[name].like, self.declared.scalars
        if like is None:
            return []
        named = [like] if like in self.specs else re.split(r"\s+or\s+", like.strip())
        for one in named:
            is_dtype = one in scalars and scalars[one].type == "dtype"
            if one == name or not (is_dtype or one in self.specs):
                raise ValueError(
                    f"{name}: like={like!r} must name another argument: an array or a dtype"
                )
            if one in self.declared.lists and name not in self.declared.lists:
                raise ValueError(f"{name}: like={like!r} names a list, so {name} must be one too")
        if any(one in self.specs and self.specs[one].allocate for one in named[:-1]):
            raise ValueError(f"{name}: in like={like!r}, only the last name may be an output")
        return named

    def _follow(self, field: str, named: Models) -> Models:
        """The last alternative stands for the end of its own chain of likes."""

        def own(name: str) -> list[str]:
            # Beside a dtype parameter, the spec's own dtypes are only the choices.
            is_open = getattr(self.specs[name], field) is None
            return named[name] if is_open or not self.specs.keys() >= set(named[name]) else []

        def is_link(name: str) -> bool:
            return (
                name in self.specs and getattr(self.specs[name], field) is None and bool(own(name))
            )

        links = {name: filter(is_link, own(name)[-1:]) for name in self.specs}
        models: Models = {}
        for name in self._in_order({name: list(link) for name, link in links.items()}):
            found = own(name)
            if found and is_link(found[-1]):
                found = [*found[:-1], *models[found[-1]]]
            models[name] = [one for one in dict.fromkeys(found) if one != name]
        return models

    def _depths(self) -> dict[str, int]:
        """New memory is planned after the new memory that it is like."""
        needs: Models = {name: [] for name in self.specs}
        for name, spec in self.specs.items():
            for model in self.dtype[name] + self.shape[name] + self.order[name]:
                other = self.specs.get(model)
                is_copied = other and other.copy and spec.copy and model in self.order[name]
                if is_copied or (other and other.allocate and spec.allocate):
                    needs[name].append(model)
        depth: dict[str, int] = {}
        for name in self._in_order(needs):
            depth[name] = max([bool(self.shape[name]), *(depth[one] + 1 for one in needs[name])])
        return depth

    def _in_order(self, needs: Models) -> list[str]:
        if not any(needs.values()):
            return list(needs)
        import graphlib  # Only now, to keep the package's import light.

        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            name = error.args[1][0]
            raise ValueError(
                f"{name}: like={self.specs[name].like!r} leads back to {name}"
            ) from None
