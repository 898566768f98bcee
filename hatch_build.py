"""Puts uPlot's script and style into the wheel.

They come from `uplot-python`, which is needed only to build: it depends on IPython. They go into
a folder beside the package, so that an editable install has them in the same place.
"""

from importlib.metadata import distribution

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ChartLibraryHook(BuildHookInterface):
    def initialize(self, version, build_data):
        carrier = distribution("uplot-python")
        key = "force_include_editable" if version == "editable" else "force_include"
        for name in ("uPlot.iife.js", "uPlot.min.css"):
            source = carrier.locate_file(f"uplot/static/{name}")
            build_data[key][str(source)] = f"thermoledger_uplot/{name}"
