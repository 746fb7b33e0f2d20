import ast

import pytest

from rankwise.fixes.unwrap import Unwrapper, replace_module, unwrap, unwrap_at_uses
from tests.fixes.harness import check, examples, fixed, read


@examples("""
== call over several lines
- «model».push_to_hub(  # upload
+ acc.unwrap_model(model).push_to_hub(  # upload
      "name",
  )
== receiver over several lines
- «models[  # pick
+ acc.unwrap_model(models[  # pick
-     0]».generate()
+     0]).generate()
== after wide characters
- print("größe 模型 🙂", «m».config)
+ print("größe 模型 🙂", acc.unwrap_model(m).config)
== f-string
- print(f"{«model».config.name:>10} é")
+ print(f"{acc.unwrap_model(model).config.name:>10} é")
== the label of a self-documenting field stays
- print(f"{«model».config = }", f"{model.a=}")
+ print(f"model.config = {acc.unwrap_model(model).config!r}", f"{model.a=}")
== labelled field with a format
- print(f"{«model».size=:.2f}")
+ print(f"model.size={acc.unwrap_model(model).size:.2f}")
== syntax error elsewhere
  x = = 1
- «model».generate()
+ acc.unwrap_model(model).generate()
== after a magic
  # %%
- %time «model».generate()
+ %time acc.unwrap_model(model).generate()
== assignment target
«model» = 1
""")
def test_through_the_accelerator(example):
    check(example, lambda source, node: unwrap(source, node, Unwrapper("acc")))


@examples("""
== usual quotes
- save(«self.net».state_dict(), 'a.pt')
+ save(getattr(self.net, 'module', self.net).state_dict(), 'a.pt')
== other quotes than the f-string's
- print(f"{«m».config}")
+ print(f"{getattr(m, 'module', m).config}")
== the quotes of the piece that holds it
- print("a" f'{«m["k"]».config}', 'b', 'c')
+ print("a" f'{getattr(m["k"], "module", m["k"]).config}', 'b', 'c')
== no quote is left
print(f"{f'{«m».config}'}")
== a call would run twice
«make()».config
""")
def test_through_getattr(example):
    check(example, lambda source, node: unwrap(source, node, Unwrapper()))


@examples("""
== name
- «net».generate()
+ net.module.generate()
== conditional
- Trainer(model=«a if b else c»)
+ Trainer(model=(a if b else c).module)
""")
def test_through_module(example):
    check(example, lambda source, node: unwrap(source, node, Unwrapper(always_wrapped=True)))


@pytest.mark.parametrize(
    "string",
    ['f"""{model.a}\n  b"""', 'f"""a\n  {model.a}"""', 'f"""a {\nmodel.a}"""', 'f"""a\n {g(model.a,\n 1)}"""'],
)
def test_in_an_f_string_of_several_lines(string):
    source = read(f"x = 1; y = {string}\n")
    model = next(node for node in ast.walk(source.tree) if getattr(node, "id", "") == "model")
    fix = unwrap(source, model, Unwrapper("acc"))
    assert fix is not None
    assert fixed(fix).text == source.text.replace("model", "acc.unwrap_model(model)")


def test_replace_module():
    example = """
    - head = «self.net.module».head
    + head = acc.unwrap_model(self.net).head
    """
    check(example, lambda source, node: replace_module(source, node, Unwrapper("acc")))
    example = example.replace("acc.unwrap_model(self.net)", 'getattr(self.net, "module", self.net)')
    check(example, lambda source, node: replace_module(source, node, Unwrapper(always_wrapped=True)))


def test_unwrap_at_uses():
    example = """
      for epoch in range(3):
          model(x).backward()
    -     «model = acc.unwrap_model(model)»  # for saving
    +     # for saving
    -     «model».save_pretrained(out)
    +     acc.unwrap_model(model).save_pretrained(out)
    """
    check(example, lambda source, assignment, use: unwrap_at_uses(source, assignment, [use]))
