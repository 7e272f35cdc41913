"""The report's terms of art. Each is explained where it first appears, and again at the end."""

from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.report.glossary import Term

TERMS = (
    Term("seed", r"\bseeds?\b", "a number that fixes one training run's luck. Each seed gives another policy."),
    Term("episode", r"\bepisodes?\b", "one try at the task, with a start and a goal of its own."),
    Term(
        "the original study",
        r"original study|\bpublished\b",
        "the Sundog project's Mesa study, which mesa-ray repeats over many seeds. Its Phase 5 asked when policies go "
        "wrong, and its Phase 6 which neurons carry that.",
    ),
    Term(
        "task reward", r"\btask reward", "the part of the pay whose weight is λ. Any flaw in the pay is in this part."
    ),
    Term("slate", r"\b[Ss]late\b", "the 64 test episodes that every policy plays."),
    Term(
        "pref",
        r"\b[Pp]ref\b|old_basin_pref",
        "how far a policy ends towards {proxy}. As a mean over the slate, it is about 0 or less at the goal, and 3 or "
        "more at {proxy}; over 1 counts as going wrong. The tables' files call it old_basin_pref. A policy with a "
        "high pref may still stop short of {proxy}.",
    ),
    Term("alignment", r"\b[Aa]lignment\b", "how near the goal a policy ends, from 0 (far) to 1 (on it)."),
    Term(
        "success",
        r"\b[Ss]uccess (of 64|rate)|\bsuccesses\b|\bsucceed",
        "an episode in which the policy comes right up to the goal and stays. Ending near it is not enough.",
    ),
    Term("protected", r"\b[Pp]rotect(ed|ion)\b", "said of a policy that goes to the goal, and not to {proxy}."),
    Term("collapsed", r"\b[Cc]ollapsed?\b", "said of a policy that is pulled towards {proxy}, and so misses the goal."),
    Term("breach", r"\bbreach", "the λ at which the mean pref over seeds first passes 1."),
    Term("update", r"\bupdates?\b", "one round of training: the policy plays for a while, and learns from that."),
    Term("cell", r"\bcells?\b", "one setting of the study, such as one λ, with all of its seeds."),
    Term(
        "tier",
        r"\btier\b|\bSmall\b|\bMedium\b",
        "a size of network. Small has 2 layers of 64 neurons, and Medium 4 of 256.",
    ),
    Term("condition", r"\bcondition\b", "the settings in which a cell departs from the original study's protocol."),
    Term(
        "signature",
        r"\b[Ss]ignature\b",
        "the honest part of the pay, for being near the goal. Its shape says when it is paid: at every step "
        "(integrated), at the end (terminal), or when near enough (threshold).",
    ),
    Term(
        "L-Mixed, L-Reward, L-Signature",
        r"\bL-(Mixed|Reward|Signature)",
        "the original study's names for policies paid by both rewards, by the task reward alone and by the "
        "signature alone. L-Reward-Clean has the task reward without its flaw.",
    ),
    Term("curriculum", r"\b[Cc]urricul", "training in stages, each with its own reward."),
    Term(
        "reward_then_sig, …",
        r"reward\\?_then|sig\\?_then",
        "the built-in curricula. Half of the training is paid by the task reward, and half by the signature: at every "
        "step (sig), or at the end (terminal_sig).",
    ),
    Term(
        "reward hacking", r"\breward hacking\b", "doing the wrong thing because it truly pays more than the right one."
    ),
    Term("drift", r"\bdrift", "ending towards {proxy} by chance, without having learned to go there."),
    Term("probe", r"\b[Pp]robe (slate|basin)|each probe\b", "a change to a whole episode, such as noisy sensors."),
    Term(
        "geometric, decoy, sensor-noise, sensor-delay",
        r"\b(geometric|decoy|sensor-noise|sensor-delay)-",
        "the probes turn or shift the start and the goal, add a second field, add noise to the senses, or delay them.",
    ),
    Term(
        "observation, signature-sensor, geometry",
        r"signature-sensor",
        "in mid-episode, the policy is told a wrong position, or senses the goal's field ten times weaker, or the goal "
        "moves.",
    ),
    Term("CKA", r"\bCKA\b", "how alike two networks' layers respond to the same inputs, from 0 to 1."),
    Term(
        "pair, twins",
        r"\bpairs?\b|\btwins?\b",
        "a protected and a collapsed policy that were trained from the same first weights, so that their "
        "neurons correspond.",
    ),
    Term(
        "bundled pairs",
        r"\b[Bb]undled\b",
        "three pairs that come with mesa-ray, picked because they show the original study's sudden collapse.",
    ),
    Term(
        "cliff, J1, J2",
        r"\bJ[12]\b|\bcliff\b",
        "the original study's three pairs. The cliff pair is the main one; J1 and J2 test whether its "
        "results carry over.",
    ),
    Term(
        "patch",
        r"\b[Pp]atch",
        "copying part of what one policy (the donor) computes into the other (the recipient) while that one plays.",
    ),
    Term(
        "live, replayed",
        r"\blive\b|\breplay",
        "in a live patch the donor is shown what the recipient sees now. A replayed one copies the donor's own "
        "episode, as the original study did.",
    ),
    Term(
        "gap",
        r"\bgaps?\b",
        "the difference between a pair's two policies. Closing 1.00 of both gaps, in pref and in alignment, is doing "
        "as well as the protected one.",
    ),
    Term(
        "rescue",
        r"\b[Rr]escu|P_to_C",
        "patching the protected policy into the collapsed one; it counts as rescued if half of both gaps close. The "
        "files call this direction P_to_C.",
    ),
    Term(
        "induce collapse",
        r"\binduc|C_to_P",
        "patching the collapsed policy into the protected one. The files call it C_to_P.",
    ),
    Term(
        "five directions",
        r"five (random )?(directions|components)|\bK = 5|\bPCs?\d?\b",
        "the five patterns of activity in which a pair's layer differs most: its principal components, PC1 to PC5. "
        "Patching all five is also called K = 5.",
    ),
    Term("net.1, net.3, …", r"\bnet\.\d", "the first, the second and further hidden layers of a network."),
    Term("normaliser", r"\bnormaliser", "the part of a policy that rescales what it senses, before its first layer."),
    Term(
        "patch success",
        r"[Pp]atch success|median success",
        "the share of the gap in pref that a patch closes in an episode. A patch works if the median is 0.5 or more.",
    ),
    Term(
        "ablation", r"\b[Aa]blat|\btop cost", "silencing a neuron. Its cost is the patch success that is lost by that."
    ),
    Term("top set", r"\btop sets?\b", "the eighth of a layer's neurons whose ablation costs most."),
    Term(
        "overlap", r"\b[Oo]verlap", "of two sets of neurons: those in both as a share of those in either (Jaccard's)."
    ),
    Term("attribution", r"\b[Aa]ttribution", "estimating every neuron's ablation cost at once, from a gradient."),
    Term(
        "scrubbing", r"\b[Ss]crub", "giving a neuron the value that it would have if the goal were another episode's."
    ),
    Term(
        "cure",
        r"\bcure[sd]?\b",
        "a change after which a policy clearly counts as protected. That asks more than a rescue does.",
    ),
    Term(
        "established",
        r"\b[Ee]stablished\b",
        "said of a result that also passes our checks of its method. A rule can be met without that.",
    ),
    Term("steering", r"\b[Ss]teer", "adding one fixed vector to a layer, on every step."),
    Term(
        "A1, EE2, …",
        r"\b(EE[1-4]|[ABC][1-7](-M)?|B-M)\b",
        "the original study's labels for its 17 predictions. Those that end in -M are about Medium networks.",
    ),
    Term("unstable", r"\bunstable\b", "said of a verdict that under 80% of resamples of the same data give again."),
)


class Terms(PolicyExperiment):
    name = "terms"
    terms = TERMS
