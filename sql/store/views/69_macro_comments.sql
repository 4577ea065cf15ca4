-- The linter cannot parse COMMENT ON MACRO TABLE.
-- noqa: disable=PRS
comment on macro table recommend is
'One row per rank: the top items that the user has not rated or seen.';

comment on macro table recommend_for is
'One row per rank: the top items for a history of item ids, given oldest first.';

comment on macro table predict is
'One row: the predicted rating. For an unknown user or item it is a baseline fallback.';

comment on macro table similar_items is
'One row per rank: the items most similar to the given item.';

comment on macro table explain is
'One row per history item that contributes to a score. base plus all contributions is the score.';

comment on macro table recommend_many is 'One row per user and rank: recommend, for a list of ids.';
