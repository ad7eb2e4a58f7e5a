# A sigmoid for each of Omniglot's 964 background characters, so that every image has one positive among 963 mostly easy
# negatives. This is the setting of the focal loss and of GHM. A quarter of the drawings are the test set.
_base_ = "rand_id.py"

data = dict(test=None, unseen_test_classes=False, one_vs_rest=True, test_size=0.25)
model = dict(embedding_dim=128, head=dict(_delete_=True, type="Linear", prior=0.001))
optimizer = dict(_delete_=True, type="AdamW", lr=0.01, weight_decay=0.05)
train = dict(total_steps=1000, eval_step=1000, trainer=dict(_delete_=True, type="Classifier"))
