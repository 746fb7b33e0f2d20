from tests.lsp.client import range_of
from tests.lsp.scripts import PREPARED

USE = "%time x = 1\n!ls\nmodel.config"
CELLS = [("markdown", "# Train\nmodel.config"), ("python", f"%pip install accelerate\n{PREPARED}"), ("python", USE)]


async def test_cells_are_one_program_and_a_fix_lands_in_its_cell(editor):
    title, setup, use = editor.open_notebook("train.ipynb", CELLS)
    (diagnostic,) = await editor.diagnostics(use)
    assert diagnostic.range == range_of(USE, "model.config")
    wrap = diagnostic.related_information[0].location
    assert (wrap.uri, wrap.range.start.line) == (setup, 7)
    assert await editor.rules(title) == await editor.rules(setup) == []
    assert await editor.hover(title, "model.config") is None

    editor.apply((await editor.actions(use, "model.config"))[0])
    assert editor.texts[use] == "%time x = 1\n!ls\naccelerator.unwrap_model(model).config"
    assert editor.texts[setup] == CELLS[1][1]
    assert await editor.rules(use) == []


async def test_cells_come_and_go(editor):
    _, _, use = editor.open_notebook("train.ipynb", CELLS)
    await editor.diagnostics(use, ["wrapped-attribute"])
    unwrap = editor.insert_cell("train.ipynb", 2, "model = accelerator.unwrap_model(model)")
    await editor.diagnostics(use, [])
    editor.delete_cell(unwrap, 2)
    await editor.diagnostics(use, ["wrapped-attribute"])
    editor.delete_cell(use, 2)
    await editor.diagnostics(use, [])
