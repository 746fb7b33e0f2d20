from rankwise.fixes.guard import guard, guard_tracker
from rankwise.fixes.imports import qualified
from rankwise.fixes.unwrap import Unwrapper
from tests.fixes.harness import check, examples, mentions

RULE = {"joinable": mentions("save", "open", "makedirs", "remove"), "must_run_everywhere": mentions("gather")}


@examples('''
== neighbours join, with their comments and strings
  def f():
      a = 1
      # Keep the result.
-     «save(a)»  # first
-
-     # and the notes
-     «save("""x
+     if main:
+         save(a)  # first
+
+         # and the notes
+         save("""x
      y""",
-          2)»
+              2)
      train()
== not a neighbour that holds a collective
  save(gather(x))
- «save(a)»
+ if main:
+     save(a)
== the whole with block, though another reuses its name
- with «open(p, "w")» as f:
-     «dump(x, f)»
+ if main:
+     with open(p, "w") as f:
+         dump(x, f)
  train()
  with open(p) as f:
      f.read()
== a file that is opened, written and closed
- f = «open(p, "w")»
- f.write(x)
- f.close()
- «save(a)»
+ if main:
+     f = open(p, "w")
+     f.write(x)
+     f.close()
+     save(a)
== over an existence test and a loop
- if not os.path.exists(d):
-     «makedirs(d)»
- for p in old:
-     «remove(p)»
+ if main:
+     if not os.path.exists(d):
+         makedirs(d)
+     for p in old:
+         remove(p)
== not over a loop whose variable is used later
  for p in old:
-     «remove(p)»
+     if main:
+         remove(p)
  print(p)
== into the guard above
  if main:
    print(1)
- # why
- «save(a)»
+   # why
+   save(a)
== into the guard below
- «save(a)»
- # tell
  if main:  # only one
+     save(a)
+     # tell
      print(1)
== not into a guard that returns
  def f():
      if main:
          return
-     «save(a)»
+     if main:
+         save(a)
== one-line body
  if a: pass
- elif b: x = 1; «save(a)»; y = 2  # all three
+ elif b:
+     x = 1
+     if main:
+         save(a)
+     y = 2  # all three
== semicolons
- «save(a)»; «save(b)»
+ if main:
+     save(a)
+     save(b)
== tabs
  def f():
- \t«save(a)»
+ \tif main:
+ \t\tsave(a)
== neither across cells nor over a magic
  # %%
  save(a)
  # %%
- «save(b)»
+ if main:
+     save(b)
  %time save(c)
== not across a line that does not parse
- «save(a)»
+ if main:
+     save(a)
  save(= 1)
  save(b)
== return
def f():
    return «save(a)»
== await
async def f():
    await «save(a)»
== break in the with block
for x in y:
    with «open(p, "w")» as f:
        break
== a result that is used
path = «save(a)»
train(path)
== a result that the next round uses
for x in y:
    train(path)
    path = «save(a)»
== a result that a function uses
def f():
    return path
path = «save(a)»
== an attribute
self.path = «save(a)»
== a list that other ranks read
with «open(p, "w")» as f:
    rows.append(1)
== a collective inside
with «open(p, "w")» as f:
    f.write(gather(x))
== lambda
later(lambda: «save(a)»)
== test of an if
if «save(a)»:
    train()
== class attribute
class A:
    x = «save(a)»
''')
def test_guard_is_the_same_whichever_finding_asks(example):
    for index in range(example.count("«")):
        check(example, lambda source, *nodes, index=index: guard(source, nodes[index], "main", **RULE))


@examples("""
== with its import
  import os
+ import torch.distributed as dist
- if os.path.exists(d):
-     «remove(d)»
+ if main:
+     if os.path.exists(d):
+         remove(d)
+ dist.barrier()
== already there
  from torch import distributed
- «save(a)»
+ if main:
+     save(a)
  distributed.barrier()
== a failed write would skip it
try:
    «save(a)»
except OSError:
    pass
== ranks may disagree whether to reach it
if not os.path.exists(d):
    «save(a)»
    train()
""")
def test_barrier(example):
    barrier = qualified("torch.distributed.barrier") + "()"
    check(example, lambda source, node: guard(source, node, "main", barrier=barrier, **RULE))


def test_unwrap_and_guard():
    example = """
    - ««model».push_to_hub("a")»
    + if acc.is_main_process:
    +     acc.unwrap_model(model).push_to_hub("a")
    + acc.wait_for_everyone()
    """
    options = {"unwrapper": Unwrapper("acc"), "barrier": "acc.wait_for_everyone()"}
    fix = check(example, lambda source, call, m: guard(source, call, "acc.is_main_process", unwrap=[m], **options))
    assert fix.title == "Unwrap and guard with acc.is_main_process, then wait for all ranks"


@examples("""
== each use
  def train(main):
-     writer = «SummaryWriter()»
+     writer = None
+     if main:
+         writer = SummaryWriter()
      for step in range(3):
          train()
-         writer.add_scalar("a", 1)
-         writer.add_scalar("b", 1)
+         if main:
+             writer.add_scalar("a", 1)
+             writer.add_scalar("b", 1)
      if main:
          report(writer)
== where the condition cannot be spelled
  class T:
      def __init__(self, main):
-         self.writer = «SummaryWriter()»
+         self.writer = None
+         if main:
+             self.writer = SummaryWriter()
      def log(self):
-         self.writer.flush()
+         if self.writer is not None:
+             self.writer.flush()
== uses through the module
- «wandb.init()»
+ if main:
+     wandb.init()
  train()
- «wandb.log(x)»
+ if main:
+     wandb.log(x)
== a module's function of the same name is not a use
  import subprocess
  def start(self, main):
-     self.run = «wandb.init()»
+     if main:
+         self.run = wandb.init()
      subprocess.run("ls")
== a test for None would come to hide a collective
writer = «SummaryWriter()»
if writer:
    writer.add_scalar("a", gather(x))
== passed on
writer = «SummaryWriter()»
train(writer)
== a result is used
run = «wandb.init()»
name = run.name
== a use holds a collective
writer = «SummaryWriter()»
writer.add_scalar("a", gather(x))
""")
def test_tracker(example):
    def make(source, node, *others):
        also = [(other, "main") for other in others]
        return guard_tracker(source, node, "main", must_run_everywhere=mentions("gather"), also=also)

    check(example, make)
