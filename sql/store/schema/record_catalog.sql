-- Records which views and macros recsql installed, so that an upgrade replaces no others.
delete from _store.catalog;

insert into _store.catalog by name
select
    unnest($names) as name,
    unnest($kinds) as kind,
    $stamp as digest;
