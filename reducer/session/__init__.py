"""From the user's settings to a failing case and an oracle for it. Every job starts here."""
