from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_in_a_circle():
    graph = grimp.build_graph("visionkit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # it raises at a circle
