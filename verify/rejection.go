package verify

// Rejection is the error for images that failed a check, or on which a check could not run.
type Rejection struct{ Report *Report }

func (*Rejection) Error() string { return "the image did not pass verification" }

// Err returns a *Rejection unless every image holds.
func (r *Report) Err() error {
	if r.Status == Pass || r.Status == Warn {
		return nil
	}
	return &Rejection{r}
}
