CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    digest TEXT NOT NULL UNIQUE,  -- SHA-256 of the secret, which is stored nowhere
    scopes TEXT NOT NULL,  -- separated by spaces
    created_at REAL NOT NULL,
    expires_at REAL
);

CREATE TABLE idempotent_answers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,  -- digest of the caller and their Idempotency-Key
    request TEXT NOT NULL,  -- digest of the path, query and body
    status INTEGER NOT NULL,
    body BLOB NOT NULL,
    created_at REAL NOT NULL
);
CREATE INDEX idempotent_answers_by_age ON idempotent_answers (created_at);
