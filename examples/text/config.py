# FixMatch on Banking77 with 3 labels an intent, on a frozen pretrained sentence encoder.
custom_imports = dict(imports=["sentences"])

weak = [dict(type="DropTokens", tokens=0.05)]
strong = [dict(type="DropTokens", tokens=0.5, dimensions=0.3)]

data = dict(
    type="Sentences",
    train="data/banking77/train.csv",
    test="data/banking77/test.csv",
    num_labeled=3 * 77,
    batch_size=32,
    mu=4,
    labeled_pipelines=[weak],
    unlabeled_pipelines=[weak, strong, strong],
)
model = dict(type="TokenPooling")
optimizer = dict(type="AdamW", lr=0.01, weight_decay=0.01)
ema = dict(decay=0.99)
# Without distribution alignment, confident intents absorb their neighbours, and nothing is gained.
train = dict(total_steps=600, eval_step=200, trainer=dict(type="FixMatch", threshold=0.8, DA=dict(da_len=32)))
log = dict(interval=200)
