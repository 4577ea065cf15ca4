-- Reads the graph that recsql/models/blend/item_graph.py builds.

-- An edge weight is stored as one byte: the maximum code times the weight's cube root.
create or replace macro _store.decode_weight(code) as
code::double * code * code / $MAX_EDGE_CODE_CUBED;

create or replace macro _store.decode_weights(codes) as
list_transform(codes, lambda _code: _store.decode_weight(_code));

-- One row per outgoing edge of the items in `source_rows`.
create or replace macro _store.outgoing_edges(source_rows) as table
    select
        item_links.* exclude (run_id, source_slot),
        sources.* rename (item_key as source_key)
    from _store.item_links
    inner join query_table(source_rows) as sources on item_links.source_slot = sources.source_slot;
