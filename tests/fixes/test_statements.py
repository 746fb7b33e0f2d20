from rankwise.fixes import loaders, prepare, statements
from rankwise.fixes.lifting import lift_callable
from rankwise.fixes.moving import move_under_condition
from rankwise.fixes.triggers import use_trigger
from rankwise.fixes.unguarding import move_out_of_guard
from tests.fixes.harness import check, examples, mentions


@examples("""
== above the comment and the decorator
  x = 1
+ wait()
  # why
  @«load()»
  def f(): pass
== elif
+ wait()
  if a: pass
  elif «load()»: pass
== one-line body
- for x in y: «load()»
+ for x in y:
+     wait()
+     load()
""")
def test_insert_before(example):
    check(example, lambda source, node: statements.insert_before(source, node, "wait()", title=""))


def test_insert_after_the_last_line_of_a_cell():
    example = "  # %%\n  «save()»  # now\n+ wait()\n  # %%\n  load()"
    check(example, lambda source, node: statements.insert_after(source, node, "wait()", title=""))


@examples("""
== in place of continue
  for x in y:
      try: step()
      «except E:
          log()
-         continue»  # skip
+         raise  # skip
== at the end
  try: step()
- «except E: log()»
+ except E:
+     log()
+     raise
""")
def test_reraise(example):
    check(example, statements.reraise)


@examples("""
== with what follows
  def f():
    pass
- «spawn(f)»
- print('done')
+ if __name__ == '__main__':
+   spawn(f)
+   print('done')
== the children need a later binding
def f():
    return size
«spawn(f)»
size = 1
""")
def test_main_guard(example):
    check(example, statements.add_main_guard)


@examples("""
== the other conjunct stays around
- «if rank == 0 and step % n == 0:  # log
+ if step % n == 0:  # log
      # sum up
      «reduce(loss)»
-     print(loss)»
+     if rank == 0:
+         print(loss)
== the guard splits
  «if rank == 0:
      save()
-     «x = reduce(loss)»
-     «y = reduce(z)»
+ x = reduce(loss)
+ y = reduce(z)
+ if rank == 0:
      print(x)»
== nothing is left
- «if rank == 0: «reduce(loss)»»
+ reduce(loss)
== early return
  def f():
-     «if rank != 0:
-         return»  # not ours
-     save()
+     if rank == 0:  # not ours
+         save()
      «reduce(x)»
== it needs what is bound there
«if rank == 0:
    x = 1
    «reduce(x)»»
== it needs an attribute that is set there
«if rank == 0:
    self.x = 1
    «reduce(self.x)»»
== it needs what another guard binds
if rank == 0:
    x = 1
«if rank == 0:
    «reduce(x)»»
== it needs what is None elsewhere
meter = Meter() if rank == 0 else None
«if rank == 0:
    «reduce(meter.total)»»
== it needs what the guard tests
«if self.rank_log is not None:
    «reduce(self.rank_log.total)»»
== only the call moves out of another
- «if rank == 0:
-     writer.add(f"{«reduce(x)».mean()}", y=«gather(y)»)»  # both
+ shared = reduce(x)
+ gathered = gather(y)
+ if rank == 0:
+     writer.add(f"{shared.mean()}", y=gathered)  # both
== it would run where it did not
«if rank == 0:
    print(verbose and «reduce(x)»)»
== it is in a comprehension
«if rank == 0:
    print([«reduce(x)» for x in xs])»
""")
def test_move_out_of_guard(example):
    check(example, lambda source, guard, *calls: move_out_of_guard(source, guard, calls, is_rank_test=mentions("rank")))


@examples("""
== with its comment and its own condition
  for b in d:
      backward()
-     # clip
-     if limit:
-         «clip()»
      «if step % n == 0:
+         # clip
+         if limit:
+             clip()
          opt.step()»
== its result is used outside
norm = «clip()»
«if step % n == 0:
    opt.step()»
print(norm)
""")
def test_move_under_condition(example):
    check(example, move_under_condition)


@examples("""
== break
  for b in d:
      «if loss < 1:
          print("done")
+         acc.set_trigger()
+     if acc.check_trigger():
          break»
== the other ranks would miss a statement
for b in d:
    «if bad:
        opt.zero_grad()
        continue»
""")
def test_trigger(example):
    check(example, lambda source, branch: use_trigger(source, branch, "acc"))


@examples("""
== lambda with a capture
+ from functools import partial
  import torch
+
+
+ def collate(tok, rows, n=1):
+     return tok(rows, torch.long)


  @decorated
  def main(tok):
-     Loader(collate_fn=«lambda rows, n=1: tok(rows, torch.long)»)
+     Loader(collate_fn=partial(collate, tok))
== local function
  import functools
+
+
+ # Pads.
+ def pad(size, rows):
+     return rows[:size]  # cut


  def main(size):
-     # Pads.
-     def pad(rows):
-         return rows[:size]  # cut
-     Loader(collate_fn=«pad»)
+     Loader(collate_fn=functools.partial(pad, size))
== what the main guard binds is passed too
  from functools import partial
+
+
+ def collate_rows(tok, rows):
+     return (tok(rows)
+         + 1)
+
+
  if __name__ == "__main__":
      tok = collate = 1
-     Loader(«lambda rows: tok(rows)
-         + 1»)
+     Loader(partial(collate_rows, tok))
== lambda at module level
  size = 1
- pad = lambda rows: rows[:size]
+
+
+ def pad(rows):
+     return rows[:size]
+
+
  Loader(«pad»)
== a capture is rebound later
def main(size):
    Loader(«lambda rows: rows[:size]»)
    size = 2
== nonlocal
def main(n):
    def pad(rows):
        nonlocal n
        n += 1
    Loader(«pad»)
""")
def test_lift(example):
    check(example, lift_callable)


@examples("""
== with set_epoch
- from torch.utils.data import DataLoader
+ from torch.utils.data import DataLoader, DistributedSampler
- loader = «DataLoader(rows, shuffle=True, batch_size=4)»
+ loader = DataLoader(rows, sampler=DistributedSampler(rows, shuffle=True), batch_size=4)
- «for _ in range(3):
+ for epoch in range(3):
+     loader.sampler.set_epoch(epoch)
      train(loader)»
== the dataset gets a name, and keeps its order
  from torch.utils import data
- loader = «data.DataLoader(Rows())»
+ dataset = Rows()
+ loader = data.DataLoader(dataset, sampler=data.DistributedSampler(dataset, shuffle=False))
""")
def test_add_sampler(example):
    check(example, loaders.add_sampler)


@examples("""
== counted
  «for epoch in tqdm(range(3)):
+     sampler.set_epoch(epoch)
      train()»
== not counted
«while True:
    train()»
""")
def test_set_epoch(example):
    check(example, lambda source, loop: loaders.add_set_epoch(source, loop, "sampler"))


@examples("""
== the sampler was told not to
- s = «Sampler(d, shuffle=False)»
- «Loader(d, sampler=s, shuffle=True)»
+ s = Sampler(d, shuffle=True)
+ Loader(d, sampler=s)
== there may be no sampler
  s = «Sampler(d)» if many else None
- «Loader(d, sampler=s, shuffle=True)»
+ Loader(d, sampler=s, shuffle=s is None)
""")
def test_move_shuffle(example):
    check(example, lambda source, sampler, loader: loaders.move_shuffle(source, loader, sampler))


@examples("""
== names and attributes
  def f(self, opt):
-     «acc.prepare(self.net, opt)»
+     self.net, opt = acc.prepare(self.net, opt)
== a global would become a local
net = 1
def f():
    «acc.prepare(net)»
""")
def test_assign_prepared(example):
    check(example, prepare.assign_prepared)


@examples("""
== same names
- opt, net = «acc.prepare(net, opt)»
+ net, opt = acc.prepare(net, opt)
== other names
a, b = «acc.prepare(net, opt)»
""")
def test_reorder_targets(example):
    check(example, prepare.reorder_targets)


@examples("""
== alone
- trainer = «acc.prepare(«trainer»)»
  trainer.train()
== one other is left
- trainer, opt = «acc.prepare(«trainer», opt)»
+ opt = acc.prepare(opt)
== made in the call
- trainer, a, b = «acc.prepare(«Trainer(
+ trainer = Trainer(
      model=m,  # ours
- )», a, b)»
+ )
+ a, b = acc.prepare(a, b)
""")
def test_remove_from_prepare(example):
    check(example, prepare.remove_from_prepare)
