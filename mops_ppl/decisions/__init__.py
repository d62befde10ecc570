"""From a posterior to a decision: the worth of a policy, a safe one, and what to find out next.

Start from `MOPS.evaluate`, `greedy_policy`, `cautious_policy` and `value_of_information`.
"""

from mops_ppl.decisions.cautious import CautiousPolicy
from mops_ppl.decisions.cautious import cautious_policy as cautious_policy
from mops_ppl.decisions.comparison import compare
from mops_ppl.decisions.evaluation import evaluate as evaluate
from mops_ppl.decisions.greedy import greedy_policy as greedy_policy
from mops_ppl.decisions.information import value_of_information as value_of_information

__all__ = ["CautiousPolicy", "compare"]
