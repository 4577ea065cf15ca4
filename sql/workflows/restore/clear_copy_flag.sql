-- Converts a published copy to a regular database at $path.
update _store.settings set is_copy = false;

delete from _store.publication;

delete from _store.copies
where path = $path;
