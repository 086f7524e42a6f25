"""What the controller and its workers say to each other. No media library belongs here."""
