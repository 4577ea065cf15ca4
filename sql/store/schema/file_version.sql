-- One row: the Alembic revision, and the release, digest and names of the views and macros.
select
    (select alembic_version.version_num from _store.alembic_version) as revision,
    any_value(digest) as digest,
    list(name) as names
from _store.catalog;
