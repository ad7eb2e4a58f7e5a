# FixMatch on the spoken digits with 4 labels a class, from scratch.
custom_imports = dict(imports=["recordings"])

weak = [dict(type="Distort", tempo=0.1, pitch=0.3)]
strong = [dict(type="Distort", tempo=0.4, pitch=1.5, timbre=0.5, blank=0.25)]

data = dict(
    type="SpokenDigits",
    root="data/spoken_digits",
    num_labeled=40,
    batch_size=16,
    mu=2,
    labeled_pipelines=[weak],
    unlabeled_pipelines=[weak, strong, strong],
)
model = dict(type="FrameConvolutions")
optimizer = dict(type="AdamW", lr=0.003, weight_decay=0.05)
ema = dict(decay=0.99)
train = dict(
    total_steps=1500,
    eval_step=500,
    trainer=dict(type="FixMatch", threshold=0.8, DA=dict(da_len=32), separate_weak_pass=True),
)
log = dict(interval=250)
