import graphlib

import grimp


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("thermoledger", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # It raises CycleError, which lists the modules of a cycle.
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300
