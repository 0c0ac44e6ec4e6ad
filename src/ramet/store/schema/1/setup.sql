CREATE TABLE port_leases (
    owner TEXT PRIMARY KEY,
    first_port INTEGER NOT NULL UNIQUE,
    compose_project TEXT NOT NULL
);
