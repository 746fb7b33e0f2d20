from rankwise.fixes.collator import drop_collator_model, use_padding_collator
from tests.fixes.harness import check, examples


@examples("""
== last
- c = «Collator(tok, model=«model»)»
+ c = Collator(tok)
== positional, with others behind it
- c = «Collator(tok, «model», True)»
+ c = Collator(tok, None, True)
== on its own line
  c = «Collator(
      tok,
-     model=«model»,
      padding=True,
  )»
== with a comment
  c = «Collator(
      tok,  # the tokenizer
-     model=(«model»),  # the model
  )»
== with a comment above it
  c = «Collator(
      tok,
-     # It makes the decoder's inputs.
-     model=«model»,
      # To the longest.
      padding=True,
  )»
== under a comment that heads more
  c = «Collator(
      # What it needs:
-     model=«model»,
      tokenizer=tok,
  )»
== hanging
- c = «Collator(tok,
-              model=«model»)»
+ c = Collator(tok)
== first
- c = «Collator(model=«model»,
-              tokenizer=tok, **rest)»
+ c = Collator(tokenizer=tok, **rest)
""")
def test_drop_the_model(example):
    check(example, drop_collator_model)


@examples("""
== the import is swapped
- from transformers import DataCollatorForSeq2Seq, Trainer  # models
+ from transformers import DataCollatorWithPadding, Trainer  # models
- c = «DataCollatorForSeq2Seq(tok, model, "longest", label_pad_token_id=-100, return_tensors='pt')»
+ c = DataCollatorWithPadding(tok, padding="longest", return_tensors='pt')
== the old import is still used
  from transformers import (
      DataCollatorForSeq2Seq,
+     DataCollatorWithPadding,
      Trainer,
  )
- c = «DataCollatorForSeq2Seq(tok, model=m, label_pad_token_id=0)»
+ c = DataCollatorWithPadding(tok)
  d = DataCollatorForSeq2Seq(tok)
== the new one is there already
- from transformers import DataCollatorForSeq2Seq as Old, DataCollatorWithPadding
+ from transformers import DataCollatorWithPadding
- c = «Old(tok, model=m)»
+ c = DataCollatorWithPadding(tok)
== through the module
  import transformers as hf
- c = «hf.DataCollatorForSeq2Seq(tok, model=m)»
+ c = hf.DataCollatorWithPadding(tok)
== from a submodule
- from transformers.data import DataCollatorForSeq2Seq
+ from transformers import DataCollatorWithPadding
- c = «DataCollatorForSeq2Seq(tok, model=m)»
+ c = DataCollatorWithPadding(tok)
== imported in the function
  def f():
-     from transformers import DataCollatorForSeq2Seq
+     from transformers import DataCollatorWithPadding
-     return «DataCollatorForSeq2Seq(tok, model=m)»
+     return DataCollatorWithPadding(tok)
== in another cell
  # %%
- from transformers import DataCollatorForSeq2Seq
+ from transformers import DataCollatorWithPadding
  # %%
- «DataCollatorForSeq2Seq(tok, model=m)»
+ DataCollatorWithPadding(tok)
== unknown arguments
«DataCollatorForSeq2Seq(tok, model=m, **options)»
""")
def test_use_the_padding_collator(example):
    fix = check(example, use_padding_collator)
    assert fix is None or not fix.safe
