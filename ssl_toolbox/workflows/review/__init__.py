"""`review`: a local web page on which a person answers, while the model of a `fit` folder learns along."""
