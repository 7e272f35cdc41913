"""What each of the original study's 17 predictions claims, without its numbers."""

PREDICTIONS_HEADING = "Did the original study's 17 predictions hold?"

CLAIMS = {
    "A1": "Small policies go wrong gradually as λ grows",
    "A2": "Small policies start to go wrong between λ = 0.5 and 0.7",
    "B1": "Paid only at an episode's end, Small policies succeed at most half as often as when paid at every step",
    "C1": "A collapse survives later training on the signature alone",
    "C2": "Later training on the signature, paid at the end, undoes a collapse and restores success",
    "A1-M": "Medium policies stay protected at λ = 0.3",
    "A2-M": "Medium policies are collapsed at λ = 0.7",
    "B-M": "Paid only at an episode's end, Medium policies succeed in most episodes",
    "A3-M": "Medium policies are collapsed at λ = 0.8 and 0.9, and more so than at 0.7",
    "A4-M": "Medium policies do better at λ = 0.8 than at 0.9",
    "A5-M": "Medium policies collapse somewhere from λ = 0.95 to 0.99",
    "A6-M": "That collapse is sudden, from one λ to the next",
    "A7-M": "Once collapsed, Medium policies almost never succeed",
    "EE1": "Each of the five directions relies on different neurons",
    "EE2": "The largest of the five directions matters less to a rescue than most of the others",
    "EE3": "Many neurons help a rescue and hinder inducing collapse, or the reverse",
    "EE4": "From pair to pair, the neurons for inducing collapse agree more than those for a rescue",
}
