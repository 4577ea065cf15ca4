"""The constants that both the Python scorers and their SQL macros use.

`store/views.py` replaces `$NAME` in `sql/store/views/` with the value of NAME. Every command
imports this module, so it must not import NumPy. Stored runs were fitted with these values:
changing one changes their scores.
"""

# Blend's item graph. The edge types are the columns w0, w1, … of `_store.item_links`, in order.
EDGE_TYPES = "together", "next", "later", "near", "alike", "hops", "modelled", "profile"
# An edge weight is stored as one byte: this number times its cube root.
MAX_EDGE_CODE = 127
MAX_EDGE_CODE_CUBED = MAX_EDGE_CODE**3

# Blend's ways to weight the items of a history. `amount` uses the rating or the event weight.
WEIGHTINGS = "last", "recent", "all", "amount"
# Knuth's multiplicative hash shuffles the items of one time step, so truncation favors no id.
HASH_MULTIPLIER = 2654435761
# Half-lives in time steps: of the weightings `recent` and `amount`, and of the pair features.
RECENT_HALF_LIFE = 3
AMOUNT_HALF_LIFE = 20
PAIR_SHORT_HALF_LIFE = 1.5
PAIR_LONG_HALF_LIFE = 6
# A user's mean rating is shrunk toward the global mean by this many pseudo-ratings.
PRIOR_RATING_COUNT = 2

# Blend's candidates include this many popular items, and items with the largest attribute effects.
N_POPULAR_CANDIDATES = 30
N_ATTRIBUTE_CANDIDATES = 100
MIN_ATTRIBUTE_LIFT = 0.1

# Blend's item similarity. See `models/blend/similar_items.py`.
SIMILARITY_HOPS_WEIGHT = 0.3
SIMILARITY_COOCCURRENCE_OFFSET = 0.002
SIMILARITY_CONTENT_OFFSET = 0.1
SIMILARITY_SUPPORT_OFFSET = 5
SIMILARITY_SUPPORT_EXPONENT = -0.2
SIMILARITY_EPSILON = 1e-9

# Added to the denominator of a k-NN prediction.
KNN_EPSILON = 1e-8
# k-NN similarities are rounded to this many decimals, so that Python and SQL have the same ties.
KNN_SIMILARITY_DECIMALS = 9
# A norm or a variance below this is rounding error: all the ratings are equal.
KNN_ZERO_TOLERANCE = 1e-9
