delete from _store.publication;

insert into _store.publication
values ($duckdb_version, $shape_digest, $content_digest, $other_copies::varchar[]);
