"""For the tests of each stored format."""


def fingerprints(trials):
    return [(each["status"], each["weights_sha256"], each["params"]["model.dropout"]) for each in trials]
